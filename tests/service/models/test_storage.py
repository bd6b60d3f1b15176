import pytest

from streetrisk.errors import NotFoundError, UnavailableError
from streetrisk.inference.card import CARD_FILE, WEIGHTS_FILE
from streetrisk.inference.clips.card import SHIPPED_SCORER_DIRECTORY, ClipCard
from streetrisk.service.context import Context
from streetrisk.service.models import clip_scorers, storage
from streetrisk.service.models.detectors import get_active_card, import_model, load_active_detector
from tests.support.stub_detector import write_stub_detector

PREFIX = "models/stub"
pytestmark = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


@pytest.fixture(scope="module")
def replacement_directory(tmp_path_factory):
    return write_stub_detector(tmp_path_factory.mktemp("replacement"), seed=1)


@pytest.mark.usefixtures("stub_detector")
def test_detector_is_cached_per_context_until_it_is_replaced(context, replacement_directory):
    detector = load_active_detector(context)
    assert load_active_detector(context) is detector
    with Context(context.settings) as other_context:
        assert load_active_detector(other_context) is not detector
        replacement = import_model(other_context, replacement_directory)
    assert load_active_detector(context).card.version == replacement.version != detector.card.version
    assert set(context.files.list_names(PREFIX)) == {CARD_FILE, get_active_card(context).digest}


@pytest.mark.usefixtures("stub_detector")
def test_model_replaced_after_its_card_was_read_loads_the_replacement(context, replacement_directory, monkeypatch):
    open_stored_model = storage.open_stored_model
    replacements = []

    def open_then_replace(*arguments):
        monkeypatch.setattr(storage, "open_stored_model", open_stored_model)
        model_files = open_stored_model(*arguments)
        replacements.append(import_model(context, replacement_directory))
        return model_files

    monkeypatch.setattr(storage, "open_stored_model", open_then_replace)
    assert load_active_detector(context).card.version == replacements[0].version


def test_weights_under_the_fixed_file_name_load_and_are_replaced(context, stub_detector, replacement_directory):
    weights_key = f"{PREFIX}/{get_active_card(context).digest}"
    context.files.write(f"{PREFIX}/{WEIGHTS_FILE}", context.files.read(weights_key))
    context.files.delete(weights_key)
    assert load_active_detector(context).card.version == stub_detector.version

    import_model(context, replacement_directory)
    assert WEIGHTS_FILE not in context.files.list_names(PREFIX)


@pytest.mark.usefixtures("stub_detector")
def test_missing_or_corrupt_weights_are_an_error(context):
    weights_key = f"{PREFIX}/{get_active_card(context).digest}"
    context.files.write(weights_key, b"corrupt")
    with pytest.raises(UnavailableError, match="match its card"):
        load_active_detector(context)
    context.files.delete(weights_key)
    with pytest.raises(NotFoundError):
        load_active_detector(context)


def test_clip_scorer_reverts_to_the_shipped_model(context):
    shipped_card, _ = ClipCard.read_directory(SHIPPED_SCORER_DIRECTORY)
    custom_card = shipped_card.attach_digest(b"weights")
    storage.save_model(context, "clip-model", custom_card, b"weights")
    assert clip_scorers.get_active_card(context) == custom_card
    assert clip_scorers.activate_model(context, None) == shipped_card
    assert context.files.list_files() == {}

import weakref

from streetrisk.service.context import ModelCache


class Model:
    pass


def test_model_cache_keeps_one_version_for_each_slot():
    cache = ModelCache()
    detector = cache.get_or_load("detector", "1", Model)
    assert cache.get_or_load("clip_scorer", "1", Model) is not detector
    assert cache.get_or_load("detector", "1", Model) is detector
    assert cache.get_or_load("detector", "2", Model) is not detector


def test_model_cache_frees_the_previous_model_before_loading():
    cache = ModelCache()
    previous_model = weakref.ref(cache.get_or_load("detector", "1", Model))
    assert cache.get_or_load("detector", "2", lambda: previous_model() is None) is True

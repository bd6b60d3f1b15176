"""Headless Chromium, for tests of the viewer."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_TIMEOUT_MS = 120_000
_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--enable-unsafe-swiftshader",
]


@contextmanager
def open_page(chromium_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path, args=_CHROMIUM_ARGUMENTS)
        page = browser.new_page(viewport={"width": 1100, "height": 700})
        page.set_default_timeout(_TIMEOUT_MS)
        expect.set_options(timeout=_TIMEOUT_MS)
        yield page


def upload_file(page, input_name, file_name, content):
    file = {"name": file_name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator(f"input[type=file][name={input_name}]").set_input_files(file)


def drop_file(page, file_name, content):
    data_transfer = page.evaluate_handle(
        """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            return dataTransfer;
        }""",
        [file_name, list(content)],
    )
    page.dispatch_event("body", "drop", {"dataTransfer": data_transfer})


def click_button(page, name):
    page.get_by_role("button", name=name).click()

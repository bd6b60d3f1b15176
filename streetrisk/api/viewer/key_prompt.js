// The dialog that asks for an access key and exchanges it for an HttpOnly cookie.
// This module has no imports, because the server also inlines it in the sign-in page.

let pendingPrompt;

// Resolves to true when a key is accepted, or to false if the user closes the dialog. Concurrent calls share a dialog.
export function askForKey(reason, sessionUrl = "v1/session") {
  pendingPrompt ??= showKeyDialog(reason, sessionUrl).finally(() => {
    pendingPrompt = null;
  });
  return pendingPrompt;
}

function showKeyDialog(reason, sessionUrl) {
  const message = createElement("p", { role: "alert" }, reason);
  const input = createElement("input", {
    type: "password",
    required: true,
    size: 40,
    autocomplete: "current-password",
    pattern: "\\s*srk_\\w+\\s*",
    title: "A key starts with srk_.",
  });
  const heading = createElement("h2", {}, "streetrisk");
  const label = createElement("label", {}, "Key ", input);
  const form = createElement("form", {}, heading, message, label, " ", createElement("button", {}, "Sign in"));
  const dialog = createElement("dialog", {}, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const headers = { "X-API-Key": input.value.trim() };
    const response = await fetch(sessionUrl, { method: "POST", headers }).catch(() => null);
    if (response?.ok) dialog.close("accepted");
    else if (response?.status === 401) message.textContent = "That key is unknown or revoked.";
    else message.textContent = "The service cannot check the key now. Try again.";
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "accepted");
    };
  });
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

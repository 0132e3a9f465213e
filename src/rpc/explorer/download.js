// Buttons that make a file in the page, and save it.

import { el } from "./dom.js";

export const proofFile = (name, proof) =>
  new File([JSON.stringify(proof, null, 2), "\n"], `${name}.json`, { type: "application/json" });

/** The button, after the place where it says what went wrong. `make` gives the `File`. */
export function downloadButton(id, label, make) {
  const problem = el("span", { class: "note", role: "alert" });
  const button = el("button", { type: "button", id }, label);
  button.onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    problem.textContent = "";
    try {
      const file = await make();
      const href = URL.createObjectURL(file);
      el("a", { href, download: file.name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      problem.textContent = `Not saved: ${error.message}`;
    }
    button.ariaBusy = null;
  };
  return [problem, button];
}

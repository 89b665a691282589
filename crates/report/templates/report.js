"use strict";
const byId = (id) => document.getElementById(id);

function setOpen(open) {
  for (const branch of document.querySelectorAll(".tree details")) branch.open = open;
}

// Shows the branches that lead to a matching frame or follow from one. Returns the number of matches.
function filter(tree, wanted) {
  for (const branch of tree.querySelectorAll("details")) branch.hidden = wanted !== "";
  let found = 0;
  for (const frame of tree.querySelectorAll(".frame")) {
    const matches = wanted !== "" && frame.textContent.toLowerCase().includes(wanted);
    frame.classList.toggle("found", matches);
    if (!matches) continue;
    found += 1;
    const own = frame.closest("details");
    for (const inner of own.querySelectorAll("details")) inner.hidden = false;
    for (let branch = own; branch; branch = branch.parentElement.closest("details")) {
      branch.hidden = false;
      branch.open = true;
    }
  }
  return found;
}

function search(mayShowLibraries) {
  const wanted = byId("search").value.trim().toLowerCase();
  const [own, all] = ["short", "full"].map((id) => filter(byId(id), wanted));
  if (mayShowLibraries && own === 0 && all > 0) byId("internal").checked = true;
  const found = byId("internal").checked ? all : own;
  byId("found").textContent = wanted === "" ? "" : `${found} matching frame${found === 1 ? "" : "s"}`;
}

if (byId("stacks")) {
  byId("search").addEventListener("input", () => search(true));
  byId("internal").addEventListener("change", () => search(false));
  byId("expand").addEventListener("click", () => setOpen(true));
  byId("collapse").addEventListener("click", () => setOpen(false));
}

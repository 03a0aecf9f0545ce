// The pages work without this. It refreshes their live parts in place, and keeps the token until the tab is closed.
const SECONDS = 3;

function replace(part, fresh) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
  if (isSelected || part.isEqualNode(fresh)) return;
  const links = () => [...part.querySelectorAll("a")];
  const twin = (old) => old && links().find((link) => link.href === old.href);
  const top = (element) => element.getBoundingClientRect().top;
  const isInView = (link) => top(link) >= 0 && top(link) < innerHeight;
  // The link that has the focus keeps it. In a list that has been scrolled, a row stays put as others come above it.
  const focused = links().find((link) => link === document.activeElement);
  const held = scrollY > 0 && [focused, ...links()].find((link) => link?.closest(".rows") && isInView(link));
  const before = held && top(held);
  part.replaceChildren(...fresh.childNodes);
  twin(focused)?.focus({ preventScroll: true });
  if (twin(held)) scrollBy(0, top(twin(held)) - before);
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.href);
    if (!response.ok) throw new Error(response.statusText);
    if (document.getElementById("error")) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) replace(part, page.getElementById(part.id));
    document.title = page.title;
    stale.textContent = "";
  } catch {
    stale.textContent ||= `Not updated since ${new Date().toLocaleTimeString()}`;
  }
}

async function keepRefreshing() {
  while (document.querySelector("[data-live]")) {
    await new Promise((wake) => setTimeout(wake, 1000 * SECONDS));
    if (!document.hidden) await refresh();
  }
}

const token = document.querySelector("[name=token]");
if (token) {
  token.value ||= sessionStorage.getItem("token") ?? "";
  token.form.addEventListener("submit", () => sessionStorage.setItem("token", token.value));
}
keepRefreshing();

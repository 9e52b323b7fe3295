// Keeps the element #live up to date. Its `data-live` has the seconds until the next look.

function later() {
  const seconds = document.getElementById("live")?.dataset.live;
  if (seconds) setTimeout(refresh, 1000 * seconds);
}

async function refresh() {
  const shown = document.getElementById("live");
  if (!document.hidden) {
    const address = new URL(location);
    address.searchParams.set("live", "1");
    const text = await fetch(address).then(answer => answer.text(), () => "");
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("live");
    shown.classList.toggle("lapsed", !fresh);
    if (fresh && !fresh.isEqualNode(shown)) shown.replaceWith(fresh);
  }
  later();
}

later();

"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let library;

// A file carries the chart library compressed; a server has it at an address.
async function loadLibrary() {
  const source = document.getElementById("library");
  const script = document.createElement("script");
  if (source.dataset.src) {
    script.src = source.dataset.src;
    return new Promise((loaded) => document.head.append(Object.assign(script, { onload: loaded })));
  }
  const text = atob(source.textContent);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  script.text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(script);
}

const colours = new Map();

function colour(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(${name})`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name);
}

function draw(plot) {
  const themed = (key, value) => (key.endsWith("color") ? colour(value) : value);
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent, themed);
  const font = { family: getComputedStyle(plot).fontFamily, size: 11.5, color: colour("--muted") };
  const page = {
    font,
    showlegend: false,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 10, r: 14, b: 22, l: 10 },
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--rule"), align: "left", font: { ...font, color: colour("--ink") } },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  Plotly.newPlot(plot, data, { ...page, ...layout }, { displayModeBar: false, responsive: true });
  const point = (cursor) => all(".nsewdrag", plot).forEach((area) => (area.style.cursor = cursor));
  plot.on("plotly_hover", ({ points }) => point(points[0].customdata ? "pointer" : ""));
  plot.on("plotly_unhover", () => point(""));
  plot.on("plotly_click", ({ points }) => {
    rememberPlace();
    if (points[0].customdata) location.assign(points[0].customdata);
  });
}

const shownPlots = () => all(".plot").filter((plot) => plot.offsetParent);

async function drawShown() {
  if (!all(".plot").length) return;
  await (library ??= loadLibrary());
  colours.clear();
  shownPlots().forEach(draw);
}

// A file holds every page, and shows the one that its address names. Each entry of the history keeps its own place.
const pages = all(".page");

const addressed = () => pages.find((page) => `#${page.id}` === location.hash) ?? pages[0];

function rememberPlace(link) {
  if (!pages.length || addressed().hidden) return; // the address changes a moment before the page
  history.replaceState({ y: scrollY, link: link ? all("a").indexOf(link) : history.state?.link }, "");
}

function showPage(event) {
  if (!pages.length) return;
  const current = addressed();
  for (const page of pages) page.hidden = page !== current;
  for (const link of all("nav a")) link.ariaCurrent = link.hash === `#${current.id}` ? "page" : null;
  document.title = `${current.querySelector("h1").textContent} · turnmeter`;
  const left = all("a")[history.state?.link];
  if (event) (current.contains(left ?? null) ? left : current.querySelector("h1")).focus({ preventScroll: true });
  scrollTo(0, history.state?.y ?? 0);
}

// On paper every page is shown, and its pictures are drawn at the width of the sheet.
function printing(isPrinting) {
  root.classList.toggle("printing", isPrinting);
  for (const page of pages) page.hidden = false;
  if (!isPrinting) showPage();
  colours.clear();
  if (window.Plotly) shownPlots().forEach(draw);
}

function storedTheme(theme) {
  try {
    if (theme) localStorage.turnmeterTheme = theme;
    return localStorage.turnmeterTheme ?? "";
  } catch {
    return theme ?? ""; // storage is forbidden in some frames
  }
}

addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches(".skip")) {
    event.preventDefault(); // in a file, the address names the page
    document.getElementById("content").focus();
  } else if (target.closest("a")) {
    rememberPlace(target.closest("a"));
  } else if (target.closest("tbody") && getSelection().isCollapsed) {
    target.closest("tbody").querySelector("a")?.click();
  } else if (target.closest(".theme")) {
    const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : prefersDark.matches;
    root.style.colorScheme = storedTheme(dark ? "light" : "dark");
    drawShown();
  } else if (target.matches(".reload")) {
    location.reload();
  } else if (target.matches(".more")) {
    for (const row of all("tbody", target.previousElementSibling)) row.hidden = false;
    target.previousElementSibling.focus();
    target.remove();
  }
});
addEventListener("formdata", ({ target, formData }) => {
  const given = [...formData].filter(([, value]) => value.trim());
  const typed = all("input[list]", target).filter((input) => input.value !== input.defaultValue).map((input) => input.value);
  for (const key of new Set(formData.keys())) formData.delete(key);
  for (const [key, value] of given) formData.append(key, typed.includes(value) ? value.trim() : value);
});
addEventListener("change", ({ target }) => {
  if (!target.matches(".asking :is([type=checkbox], select)")) return;
  target.form.action = `${location.pathname}#${target.id}`; // the next page opens at the same field
  target.form.requestSubmit();
});
addEventListener("keydown", (event) => {
  const search = document.querySelector(".search input");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.select();
});
addEventListener("scrollend", () => root.matches(".printing") || rememberPlace());
addEventListener("beforeprint", () => printing(true));
addEventListener("afterprint", () => printing(false));
addEventListener("hashchange", (event) => {
  showPage(event);
  drawShown();
});
prefersDark.addEventListener("change", drawShown);

root.style.colorScheme = storedTheme();
if (pages.length) history.scrollRestoration = "manual";
showPage();
const [nav, tab] = all("nav, nav [aria-current]");
if (tab) nav.scrollLeft = tab.offsetLeft - nav.clientWidth / 2;
drawShown();

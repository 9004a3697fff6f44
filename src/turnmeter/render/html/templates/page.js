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
  plot.on("plotly_click", ({ points }) => {
    all("a.turn", plot.parentElement).find((link) => link.dataset.turn === points[0].customdata)?.click();
  });
}

async function drawShown() {
  const shown = () => all(".plot").filter((plot) => plot.offsetParent);
  if (!shown().length) return;
  await (library ??= loadLibrary());
  colours.clear();
  shown().forEach(draw);
}

// A file holds every page, and shows the one that its address names.
function showPage(event) {
  const pages = all(".page");
  if (!pages.length || (event && location.hash === "#content")) return;
  const current = pages.find((page) => `#${page.id}` === location.hash) ?? pages[0];
  for (const page of pages) page.hidden = page !== current;
  for (const link of all("nav a")) link.ariaCurrent = link.hash === `#${current.id}` ? "page" : null;
  document.title = `${current.querySelector("h1").textContent} · turnmeter`;
  if (event) current.querySelector("h1").focus();
  scrollTo(0, 0);
}

function storedTheme(theme) {
  try {
    if (theme) localStorage.turnmeterTheme = theme;
    return localStorage.turnmeterTheme ?? "";
  } catch {
    return theme ?? ""; // storage is forbidden in some frames
  }
}

addEventListener("click", ({ target }) => {
  if (target.closest(".theme")) {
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
addEventListener("formdata", ({ formData }) => {
  const given = [...formData].filter(([, value]) => value);
  for (const key of new Set(formData.keys())) formData.delete(key);
  for (const [key, value] of given) formData.append(key, value);
});
addEventListener("hashchange", (event) => {
  showPage(event);
  drawShown();
});
prefersDark.addEventListener("change", drawShown);

root.style.colorScheme = storedTheme();
showPage();
document.querySelector("nav [aria-current]")?.scrollIntoViewIfNeeded?.();
drawShown();

// How far the work is: the bad boxes left, the table by class, and the filters.

import { get, set } from "./api.js";
import { server } from "./decisions.js";
import { $, copyOf, counted, element, number } from "./dom.js";
import { changed } from "./picture.js";
import { filterBy, queryOf, work } from "./work.js";

const [WIDTH, HEIGHT] = [240, 56]; // of the chart

const sum = (values) => values.reduce((a, b) => a + b, 0);
const roughly = (value) => number(Number(value.toPrecision(2)));
const rows = [["All classes", "transparent"], ...set.classes].map(([name, colour], index) => {
  const [row, label] = [copyOf("class-row"), index ? index - 1 : null];
  $("span", row).textContent = row.title = name;
  $(".swatch", row).style.background = colour;
  row.onclick = () => filterBy({ label: label === work.sheet.filter.label ? null : label });
  return Object.assign($("#classes tbody").appendChild(row), { label });
});
let listing = false;

/** Filters by the next class in the table, or the previous. */
export function stepClass(by) {
  const labels = rows.filter((row) => !row.hidden).map((row) => row.label);
  return filterBy({ label: labels.at((labels.indexOf(work.sheet.filter.label) + by) % labels.length) });
}

/** How many more boxes it takes to find this share of the bad ones, from the most doubtful up. */
function boxesToFind(curve, share) {
  const wanted = share * curve.at(-1)[1];
  const after = Math.max(curve.findIndex(([, bad]) => bad >= wanted), 1);
  const [[x0, y0], [x1, y1]] = curve.slice(after - 1);
  return Math.ceil(x0 + ((x1 - x0) * (wanted - y0)) / (y1 - y0 || 1));
}

function drawOutlook({ curve: steps, range: [low, high], found }) {
  const curve = [[0, 0], ...steps];
  const [left, bad] = curve.at(-1);
  const end = Math.max(boxesToFind(curve, 0.9), 1);
  const line = [...curve.filter(([boxes]) => boxes < end), [end, 0.9 * bad]]
    .map(([boxes, gone]) => [(WIDTH * boxes) / end, HEIGHT * (bad ? gone / bad : 1)])
    .join(" ");
  $("#bad").textContent = left ? `≈ ${roughly(bad)}` : "0";
  $("#bad-range").textContent = left ? `likely ${roughly(low)} to ${roughly(high)}` : "";
  $("#curve .line").setAttribute("d", `M${line}`);
  $("#curve .area").setAttribute("d", `M${line} V${HEIGHT} H0`);
  $("#curve-end").textContent = bad ? `after ${roughly(end)} more` : "";
  const half = counted(Number(boxesToFind(curve, 0.5).toPrecision(2)), "box", "boxes");
  const advice = bad < 0.5 ? "This is a good place to stop." : `Half of them are in the next ${half}.`;
  $("#advice").textContent = found ? `${advice} You have found ${number(found)}.` : advice;
}

function drawClasses({ classes: { open, skipped, reviewed, bad } }) {
  const columns = [open.map((count, label) => count + skipped[label]), reviewed, bad];
  for (const row of rows) {
    const values = columns.map((column) => (row.label == null ? sum(column) : column[row.label]));
    values.forEach((value, i) => (row.cells[i + 1].textContent = (i < 2 ? number : roughly)(value)));
    row.hidden = !values[0] && !values[1];
  }
  $('[data-view="reviewed"] small').textContent = sum(reviewed) ? number(sum(reviewed)) : "";
  $('[data-view="skipped"] small').textContent = sum(skipped) ? number(sum(skipped)) : "";
}

function drawFilter({ view, label, image, imageName, text }) {
  const chip = (name, without) =>
    element("button", { title: "Clear this filter", onclick: () => filterBy(without) }, element("span", {}, name));
  const chips = [
    label != null && chip(set.classes[label][0], { label: null }),
    image != null ? chip(imageName, { image: null }) : text && chip(text, { text: "" }),
  ];
  $("#chips").replaceChildren(...chips.filter(Boolean));
  for (const tab of $(".tabs").children) tab.ariaCurrent = tab.dataset.view === view;
  for (const row of rows) row.ariaCurrent = row.label === label;
  if (document.activeElement !== $("#search")) $("#search").value = text;
}

/** This goes through the whole set, so it is asked for once at a time. */
async function drawImages() {
  const list = $("#images .list");
  if (listing || server.failed || !changed(list, work.sheet, server.progress)) return;
  const { filter } = work.sheet;
  listing = true;
  const { images, matching } = await get("images", queryOf(filter)).catch(() => ({}));
  listing = false;
  if (!images) return;
  const buttons = images.map(([image, imageName, count]) => {
    const chosen = image === filter.image;
    const onclick = () => filterBy({ image: chosen ? null : image, imageName });
    const parts = [element("span", {}, imageName), element("small", {}, number(count))];
    return element("button", { title: imageName, ariaCurrent: chosen, onclick }, ...parts);
  });
  list.replaceChildren(...buttons);
  $("#matching").textContent = counted(matching, "box", "boxes");
  drawImages();
}

export function draw() {
  if (changed($("#chips"), work.sheet.filter)) drawFilter(work.sheet.filter);
  if (!server.progress) return;
  if (changed($("#outlook"), server.progress)) {
    drawOutlook(server.progress);
    drawClasses(server.progress);
  }
  drawImages();
}

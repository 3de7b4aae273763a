const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const number = (text) => parseFloat(text.replaceAll(",", "").replace("inf", "Infinity"));
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const words = (row) => [...row.querySelectorAll("th")].map((cell) => cell.textContent);

// Search, sort, and show a page of rows at a time: laying out all of them takes seconds.
for (const block of document.querySelectorAll(".table")) {
  const body = block.querySelector("tbody"), page = Number(block.dataset.page);
  const search = block.querySelector("[type=search]"), flagged = block.querySelector("[type=checkbox]");
  const more = block.querySelector(".more"), status = block.querySelector("[role=status]");
  const rows = [...body.rows].map((row) => ({ row }));
  const show = (limit) => {
    const wanted = folded(search?.value ?? "").match(/\S+/g) ?? [];
    let found = 0;
    for (const entry of rows) {
      const { row } = entry;
      row.hidden = wanted.some((word) => !(entry.words ??= folded(words(row).join(" "))).includes(word))
        || (flagged?.checked && !row.matches(".withheld, .outlier"));
      row.classList.toggle("later", !row.hidden && ++found > limit);
    }
    if (!more) return;
    status.textContent = `${Math.min(limit, found).toLocaleString("en")} of ${found.toLocaleString("en")} rows`;
    more.hidden = found <= limit;
    more.onclick = () => show(4 * limit);
  };
  if (more) more.onclick = () => show(4 * page);
  block.addEventListener("input", () => show(page));
  for (const heading of block.querySelectorAll("thead th")) {
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      for (const entry of rows) {
        entry.text = entry.row.cells[heading.cellIndex].textContent;
        entry.value = heading.dataset.role === "text" ? NaN : number(entry.text);
      }
      // Empty cells go last in either direction.
      rows.sort((a, b) => !a.text - !b.text || sign * (a.value - b.value || byName(a.text, b.text)));
      body.replaceChildren();
      for (const { row } of rows) body.append(row);
      show(page);
    });
  }
}

// Draw the series of any area, from its rows in the table of estimates.
document.querySelectorAll(".chooser").forEach((chooser, section) => {
  const table = document.querySelectorAll(".areas")[section], times = JSON.parse(chooser.dataset.times);
  const select = chooser.querySelector("select"), svg = chooser.querySelector("svg");
  const areas = new Map();
  for (const row of table.querySelector("tbody").rows) {
    const name = words(row).slice(0, -1).join(" · ");
    if (!areas.has(name)) areas.set(name, []);
    areas.get(name).push(row);
  }
  for (const name of [...areas.keys()].sort(byName)) select.add(new Option(name, name));
  const add = (tag, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
  };
  const places = times.map(times.every((time) => isFinite(time)) ? Number : (_, i) => i);
  const across = (i) => 120 + 940 * (places[i] - places[0]) / (places.at(-1) - places[0] || 1);
  const draw = () => {
    const points = areas.get(select.value).map((row) => {
      const point = { x: across(times.indexOf(words(row).at(-1))) };
      for (const role of ["estimate", "low", "high", "direct"]) {
        point[role] = number(row.cells[table.querySelector(`[data-role=${role}]`)?.cellIndex]?.textContent ?? "");
      }
      return point;
    }).filter((point) => !isNaN(point.estimate)).sort((a, b) => a.x - b.x);
    const values = points.flatMap((point) => [point.low, point.high, point.direct]).filter(isFinite);
    const least = Math.min(...values), span = Math.max(...values) - least || 1;
    const up = (value) => 262 - 245 * (value - least) / span;
    const line = (role) => points.map((point) => `${point.x},${up(point[role])}`);
    svg.replaceChildren();
    if (!points.length) return add("text", { x: 550, y: 150, "text-anchor": "middle" }, "Every figure of this area is withheld.");
    const unit = 10 ** Math.floor(Math.log10(span / 3)), step = unit * [5, 2, 1].find((k) => k * unit <= span / 2.99);
    for (let k = Math.ceil(least / step); k * step <= least + span; k++) {
      const y = up(k * step);
      add("line", { x1: 100, x2: 1080, y1: y, y2: y, stroke: "#e8ebef" });
      add("text", { x: 92, y: y + 4, "text-anchor": "end" }, (k * step + 0).toLocaleString("en", { maximumSignificantDigits: 12 }));
    }
    times.forEach((time, i) => {
      if ((times.length - 1 - i) % Math.ceil(times.length / 12) === 0) add("text", { x: across(i), y: 290, "text-anchor": "middle" }, time);
    });
    add("polygon", { points: [...line("low"), ...line("high").reverse()].join(" "), fill: "#1f77b433", stroke: "#1f77b433" });
    add("polyline", { points: line("estimate").join(" "), fill: "none", stroke: "#1f77b4", "stroke-width": 2 });
    for (const { x, estimate, direct } of points) {
      add("circle", { cx: x, cy: up(estimate), r: 3.5, stroke: "#1f77b4", fill: isNaN(direct) ? "#fff" : "#1f77b4" });
      if (!isNaN(direct)) add("path", { d: `M${x - 4},${up(direct) - 4}l8,8m0,-8l-8,8`, stroke: "#555" });
    }
  };
  select.addEventListener("change", draw);
  draw();
});

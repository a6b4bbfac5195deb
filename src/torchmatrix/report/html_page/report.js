(() => {
  // Text enters the page only through textContent, so no name can become markup.
  const $ = (id) => document.getElementById(id);
  const data = JSON.parse($("data").textContent);
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const SIGNS = { faster: "▲", slower: "▼", same: "=", unsure: "?" };
  const factor = (x) => (x >= 0.1 && x < 10 ? x.toFixed(2) : x.toPrecision(3));

  function add(parent, tag, text, properties) {
    const element = Object.assign(document.createElement(tag), properties);
    if (text) element.textContent = text;
    return parent.appendChild(element);
  }

  function draw(element, spec) {
    if (!window.vegaEmbed) return undefined;
    const config = data.themes[dark.matches ? "dark" : "light"];
    // Vega replaces the element's label with the description.
    const description = element.getAttribute("aria-label") || spec.description;
    return vegaEmbed(element, { ...spec, description, config }, { actions: false, renderer: "svg" });
  }

  const baselineOf = (row) => $("baseline").value || row.baseline;

  // analysis/pairs.py has compared every pair, so the page computes no statistics.
  function compare(row, cell) {
    if (baselineOf(row) === row.baseline) return cell.found;
    const found = cell.against?.[data.builds.indexOf(baselineOf(row))];
    if (!found) return undefined;
    const [speedup, low, high, verdict] = found;
    return { speedup, low, high, verdict };
  }

  function look(row, index) {
    const cell = row.cells[index];
    if (!cell) return {};
    if (cell.outcome) {
      const skipped = cell.outcome.kind === "skipped";
      return { text: `${skipped ? "" : "✕ "}${cell.outcome.kind}`, kind: skipped ? "" : "problem" };
    }
    const isBaseline = data.builds[index] === baselineOf(row);
    const found = isBaseline ? undefined : compare(row, cell);
    const figure = found ? `${factor(found.speedup)}×` : (cell.time ?? "–");
    if (cell.bad) return { found, text: `${figure}\n✕ outputs`, kind: "problem" };
    if (!found) return { text: figure + (isBaseline ? "\nbaseline" : ""), kind: "" };
    return { found, text: `${figure}\n${SIGNS[found.verdict]} ${found.verdict}`, kind: found.verdict };
  }

  function fillMap() {
    const has = (name, id) => name.toLowerCase().includes($(id).value.trim().toLowerCase());
    const columns = [...data.builds.keys()].filter((i) => has(data.builds[i], "builds"));
    $("map").replaceChildren();
    const head = add(add($("map"), "thead"), "tr");
    for (const name of ["Case", ...columns.map((i) => data.builds[i])]) add(head, "th", name, { scope: "col" });
    const body = add($("map"), "tbody");
    for (const row of data.cases.filter((each) => has(each.name, "cases"))) {
      const looks = columns.map((index) => look(row, index));
      if ($("verdict").value && !looks.some((each) => each.kind === $("verdict").value)) continue;
      const line = add(body, "tr");
      const title = add(line, "th", "", { scope: "row" });
      for (const part of row.name.split(/(?<=,)|(?=\[)/)) title.append(part, document.createElement("wbr"));
      looks.forEach(({ text, kind, found }, position) => {
        const box = add(line, "td", "", { className: kind ?? "" });
        if (found) box.style.setProperty("--heat", Math.min(0.6, 0.15 + 0.65 * Math.abs(Math.log(found.speedup))));
        if (text) add(box, "button", text, { onclick: () => open(row, columns[position], found) });
      });
    }
    const own = $("baseline").value && " Verdicts against a baseline that you choose here have an error budget of their own.";
    const count = data.cases.length > 1 ? `${body.rows.length} of ${data.cases.length} cases. ` : "";
    $("note").textContent = `${count}Choose a cell for its details.${own}`;
  }

  function open(row, index, found) {
    const cell = row.cells[index];
    $("subject").textContent = `${data.builds[index]} on ${row.name}`;
    $("about").replaceChildren();
    $("rounds").replaceChildren();
    if (found) {
      const range = found.low ? ` (${factor(found.low)} to ${factor(found.high)})` : "";
      add($("about"), "p", `${factor(found.speedup)}× the speed of ${baselineOf(row)}${range}: ${found.verdict}.`);
    }
    if (cell.outcome) add($("about"), "p", `${cell.outcome.kind}: ${cell.outcome.reason}`);
    if (cell.outcome?.detail) add($("about"), "pre", cell.outcome.detail);
    const facts = add($("about"), "dl");
    for (const [name, value] of cell.facts) {
      add(facts, "dt", name);
      add(facts, "dd", value);
    }
    if (cell.why) add($("about"), "p", cell.why);
    if (cell.kernels) add($("about"), "pre", cell.kernels);
    if (cell.command) add($("about"), "pre", cell.command);
    $("detail").showModal();
    if (cell.rounds) drawRounds(row, [...new Set([index, data.builds.indexOf(baselineOf(row))])]);
  }

  function drawRounds(row, indexes) {
    const values = indexes.flatMap((index) => (row.cells[index]?.rounds ?? []).map((_, i) => (
      { round: i + 1, ms: row.cells[index].seconds[i] * 1e3, build: data.builds[index] })));
    const build = { field: "build", title: null, legend: { columns: 1 } };
    draw($("rounds"), {
      title: "A step's time in each round",
      data: { values },
      width: $("about").clientWidth,
      autosize: { type: "fit-x", contains: "padding" },
      height: 150,
      mark: { type: "point", filled: true, size: 60 },
      encoding: {
        x: { field: "round", type: "quantitative", axis: { tickMinStep: 1 }, scale: { zero: false } },
        y: { field: "ms", type: "quantitative", scale: { zero: false } },
        color: build,
        shape: build,
      },
    });
  }

  function drawCharts() {
    document.querySelectorAll(".chart").forEach((element, i) => draw(element, data.charts[i]));
  }

  add($("baseline"), "option", "as measured", { value: "" });
  for (const name of data.builds) add($("baseline"), "option", name, { value: name });
  $("filters").oninput = fillMap;
  $("filters").onsubmit = () => false;
  dark.onchange = drawCharts;
  fillMap();
  drawCharts();
})();

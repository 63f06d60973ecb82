// Reads a panel and its query results from each line of standard input, and prints the cells that Grafana would show.
console.log = console.info = () => {}; // the libraries greet whoever loads them
const { JSDOM } = require("jsdom");
const { window } = new JSDOM("", { url: "http://localhost/" });
for (const name of ["window", "document", "navigator", "localStorage"]) {
  Object.defineProperty(globalThis, name, { value: name === "window" ? window : window[name] });
}
const data = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

data.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(data.standardTransformers))].map((t) => ({ id: t.id, name: t.name, transformation: t })),
);
const theme = data.createTheme();

function column(field, frame, frames, { defaults, overrides }) {
  const name = data.getFieldDisplayName(field, frame, frames);
  const config = { ...defaults };
  for (const { matcher, properties } of overrides) {
    if (data.getFieldMatcher(matcher)(field, frame, frames)) {
      for (const { id, value } of properties) config[id] = value;
    }
  }
  const display = data.getDisplayProcessor({ field: { ...field, config }, theme });
  const cells = Array.from({ length: frame.length }, (_, row) => display(field.values[row]));
  return { name, texts: cells.map(data.formattedValueToString), colours: cells.map((cell) => cell.color) };
}

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const { panel, results } = JSON.parse(line);
    const frames = await lastValueFrom(data.transformDataFrame(panel.transformations ?? [], results.map(data.toDataFrame)));
    const shown = frames.map((frame) => frame.fields.map((field) => column(field, frame, frames, panel.fieldConfig)));
    process.stdout.write(`${JSON.stringify(shown)}\n`);
  }
})();

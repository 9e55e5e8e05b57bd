// The OpenAPI page: every route of openapi.json, with a form that tries it.
import { send } from "./api.js";
import { fill, h, table } from "./dom.js";

const SHOWN_CHARACTERS = 20_000;
const api = await (await fetch("openapi.json")).json();

const resolve = (schema) => (schema?.$ref ? api.components.schemas[schema.$ref.split("/").at(-1)] : schema);
const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

function typeOf(schema) {
  const { anyOf, items, type, enum: choices } = resolve(schema);
  return anyOf?.map(typeOf).join(" or ") ?? choices?.join(", ") ?? (items ? `list of ${typeOf(items)}` : type);
}

function exampleOf(schema) {
  const blank = { string: "", integer: 0, boolean: true, array: [] };
  const field = (name) => [name, blank[schema.properties[name].type] ?? null];
  return schema.examples?.[0] ?? Object.fromEntries((schema.required ?? []).map(field));
}

function route(method, path, operation) {
  const parameters = operation.parameters ?? [],
    content = operation.requestBody?.content;
  const schema = resolve(content?.["application/json"]?.schema);
  const inputs = parameters.map(({ name, required }) => h("input", { required, "aria-label": name }));
  const body = schema
    ? h("textarea", { rows: 7, spellcheck: "false", "aria-label": "Body" }, JSON.stringify(exampleOf(schema), null, 2))
    : content && h("input", { type: "file", required: true, "aria-label": "Body" });
  const output = h("pre", { hidden: true, "aria-live": "polite" });

  async function onsubmit(event) {
    event.preventDefault();
    const given = parameters
      .map((parameter, at) => ({ ...parameter, value: inputs[at].value }))
      .filter(({ value }) => value);
    const query = new URLSearchParams(
      given.filter((each) => each.in === "query").map(({ name, value }) => [name, value]),
    );
    const filled = path.replace(/\{(\w+)\}/g, (_, name) =>
      encodeURIComponent(given.find((each) => each.name === name).value),
    );
    try {
      const response = await send(method, `.${filled}?${query}`, schema ? JSON.parse(body.value) : body?.files[0]);
      const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
      const text = isJson ? JSON.stringify(await response.json(), null, 2) : await response.text();
      fill(output, `${response.status} ${response.statusText}\n${text.slice(0, SHOWN_CHARACTERS)}`);
    } catch (error) {
      fill(output, error.message);
    }
    output.hidden = false;
  }

  const describe = (name, field, isRequired) => [
    h("code", {}, name),
    typeOf(field) + (isRequired ? ", required" : ""),
    prose(field.description),
  ];
  const names = new Set([...(schema?.required ?? []), ...Object.keys(schema?.properties ?? {})]);
  const fields = [...names].map((name) => describe(name, schema.properties[name], schema.required?.includes(name)));
  const form = h(
    "form.stack.tight",
    { onsubmit },
    h("p", {}, prose(operation.description)),
    inputs.length > 0 &&
      table(
        ["Parameter", "Type", "Meaning", "Value"],
        parameters.map((each, at) => [...describe(each.name, each.schema, each.required), inputs[at]]),
      ),
    fields.length > 0 && table(["Field of the body", "Type", "Meaning"], fields),
    body,
    h("div", {}, h("button.primary", {}, "Send")),
    output,
  );
  return h(
    "details.card.route",
    {},
    h("summary", {}, h("span.tag", {}, method), h("code", {}, path), h("span.quiet", {}, operation.summary)),
    form,
  );
}

const sections = {};
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, operation] of Object.entries(methods))
    (sections[operation.tags[0]] ??= []).push(route(method.toUpperCase(), path, operation));
}
document
  .querySelector("main")
  .append(
    ...Object.entries(sections).map(([tag, routes]) => h("section.stack.tight.routes", {}, h("h2", {}, tag), routes)),
  );

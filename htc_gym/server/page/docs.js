// The OpenAPI page: every route of openapi.json, with a form that tries it.
import { send } from "./api.js";
import { fill, h, table } from "./dom.js";

const SHOWN_CHARACTERS = 20_000;
const BLANK_VALUES = { string: "", integer: 0, boolean: true, array: [] };
const apiResponse = await fetch("openapi.json");
const api = await apiResponse.json();

/** Follow a schema's reference, if it is one. */
function resolve(schema) {
  if (!schema?.$ref) return schema;
  const name = schema.$ref.split("/").at(-1);
  return api.components.schemas[name];
}

/** Show the parts between backticks as code. */
function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

function typeOf(schema) {
  const { anyOf, items, type, enum: choices } = resolve(schema);
  if (anyOf) return anyOf.map(typeOf).join(" or ");
  if (choices) return choices.join(", ");
  if (items) return `list of ${typeOf(items)}`;
  return type;
}

function exampleOf(schema) {
  if (schema.examples?.length) return schema.examples[0];
  const example = {};
  for (const name of schema.required ?? []) example[name] = BLANK_VALUES[schema.properties[name].type] ?? null;
  return example;
}

function fieldCells(name, schema, isRequired) {
  const type = isRequired ? `${typeOf(schema)}, required` : typeOf(schema);
  return [h("code", {}, name), type, prose(schema.description)];
}

/** Return a table's row for each field of a JSON body, the required ones first. */
function bodyRows(schema) {
  if (!schema) return [];
  const required = schema.required ?? [];
  const names = new Set([...required, ...Object.keys(schema.properties ?? {})]);
  return [...names].map((name) => fieldCells(name, schema.properties[name], required.includes(name)));
}

function bodyInput(content, schema) {
  if (!content) return null;
  if (!schema) return h("input", { type: "file", required: true, "aria-label": "Body" });
  const example = JSON.stringify(exampleOf(schema), null, 2);
  return h("textarea", { rows: 7, spellcheck: "false", "aria-label": "Body" }, example);
}

/** Return the relative URL of a route, with what was typed for its parameters. */
function urlOf(path, parameters, inputs) {
  const query = new URLSearchParams();
  for (const [index, parameter] of parameters.entries()) {
    const value = inputs[index].value;
    if (parameter.in === "path") path = path.replace(`{${parameter.name}}`, encodeURIComponent(value));
    else if (value) query.append(parameter.name, value);
  }
  return `.${path}?${query}`;
}

async function responseText(response) {
  const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
  const text = isJson ? JSON.stringify(await response.json(), null, 2) : await response.text();
  return `${response.status} ${response.statusText}\n${text.slice(0, SHOWN_CHARACTERS)}`;
}

function routeCard(method, path, operation) {
  const parameters = operation.parameters ?? [];
  const content = operation.requestBody?.content;
  const schema = resolve(content?.["application/json"]?.schema);
  const inputs = parameters.map(({ name, required }) => h("input", { required, "aria-label": name }));
  const body = bodyInput(content, schema);
  const output = h("pre", { hidden: true, "aria-live": "polite" });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const payload = schema ? JSON.parse(body.value) : body?.files[0];
      const response = await send(method, urlOf(path, parameters, inputs), payload);
      fill(output, await responseText(response));
    } catch (error) {
      fill(output, error.message);
    }
    output.hidden = false;
  }

  const parameterRows = parameters.map((parameter, index) => [
    ...fieldCells(parameter.name, parameter.schema, parameter.required),
    inputs[index],
  ]);
  const fieldRows = bodyRows(schema);
  const form = h(
    "form.stack.tight",
    { onsubmit },
    h("p", {}, prose(operation.description)),
    parameterRows.length > 0 && table(["Parameter", "Type", "Meaning", "Value"], parameterRows),
    fieldRows.length > 0 && table(["Field of the body", "Type", "Meaning"], fieldRows),
    body,
    h("div", {}, h("button.primary", {}, "Send")),
    output,
  );
  const title = [h("span.tag", {}, method), h("code", {}, path), h("span.quiet", {}, operation.summary)];
  return h("details.card.route", {}, h("summary", {}, title), form);
}

const cardsByTag = {};
for (const [path, operations] of Object.entries(api.paths)) {
  for (const [method, operation] of Object.entries(operations)) {
    const tag = operation.tags[0];
    cardsByTag[tag] ??= [];
    cardsByTag[tag].push(routeCard(method.toUpperCase(), path, operation));
  }
}
for (const [tag, cards] of Object.entries(cardsByTag)) {
  document.querySelector("main").append(h("section.stack.tight.routes", {}, h("h2", {}, tag), cards));
}

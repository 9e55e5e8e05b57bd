// The OpenAPI page: every route of openapi.json, with a form that tries it.
import { call, request, send } from "./api.js";
import { fill, h, table } from "./dom.js";

const SHOWN_CHARACTERS = 20_000;
const READY_MILLISECONDS = 200;
const apiResponse = await fetch("openapi.json");
const api = await apiResponse.json();
const upload = api.paths["/v1/jobs"].post;
const EXAMPLE_FILE = upload.requestBody.content["application/octet-stream"].example;
const EXAMPLE_NAME = upload.parameters.find(({ name }) => name === "name").schema.examples[0];
const practiceJobs = []; // The examples act on the last of these, and never on someone's real file.
const openDocument = {}; // The `row` and the `revision` that the last reply gave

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
  const { anyOf, items, type, enum: choices } = resolve(schema) ?? {};
  if (anyOf) return anyOf.map(typeOf).join(" or ");
  if (choices) return choices.join(", ");
  if (items) return `list of ${typeOf(items)}`;
  return type ?? "any";
}

function exampleOf(schema) {
  if (schema.examples?.length) return schema.examples[0];
  const example = {};
  for (const name of schema.required ?? []) example[name] = openDocument[name] ?? schema.properties[name].examples[0];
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

/** Return a table's row for each field of a reply, and of the objects inside it. Each kind of object comes once. */
function replyRows(schema, prefix = "", firstPaths = new Map()) {
  const fields = Object.entries(schema?.properties ?? {});
  return fields.flatMap(([name, field]) => {
    const path = prefix + name;
    const cells = fieldCells(path, field, false);
    const reference = [field, field.items, ...(field.anyOf ?? [])].find((part) => part?.$ref);
    if (!reference) return [cells];
    if (firstPaths.has(reference.$ref)) {
      cells[2].push(" Its fields are those of ", h("code", {}, firstPaths.get(reference.$ref)), ".");
      return [cells];
    }
    firstPaths.set(reference.$ref, path);
    return [cells, ...replyRows(resolve(reference), `${path}.`, firstPaths)];
  });
}

function bodyInput(content, schema) {
  if (!content) return null;
  if (!schema) return h("input", { type: "file", "aria-label": "Body" });
  return h("textarea", { rows: 7, spellcheck: "false", "aria-label": "Body" });
}

function parameterInput({ name, required, schema }) {
  if (name === "job" && required) return h("input", { "aria-label": name, placeholder: "a practice job" });
  return h("input", { required, "aria-label": name, value: schema.examples?.[0] });
}

async function practiceJob() {
  const jobs = (await call("GET", "jobs")).jobs;
  let job = jobs.find(({ id }) => id === practiceJobs.at(-1));
  if (!job) {
    job = await call("POST", `jobs?name=${EXAMPLE_NAME}`, new Blob([EXAMPLE_FILE]));
    practiceJobs.push(job.id);
    Object.assign(openDocument, { row: 0, revision: 0 });
  }
  while (job.sorted < job.documents && !job.failure) {
    await new Promise((resolve) => setTimeout(resolve, READY_MILLISECONDS));
    job = await call("GET", `jobs/${job.id}`);
  }
  return job.id;
}

addEventListener("pagehide", () => {
  for (const id of practiceJobs) {
    request("DELETE", `jobs/${id}?forget=true`, undefined, { keepalive: true }).catch(() => {});
  }
});

/** Return the relative URL of a route, with what was typed for its parameters. */
async function urlOf(path, parameters, inputs) {
  const query = new URLSearchParams();
  for (const [index, parameter] of parameters.entries()) {
    let value = inputs[index].value;
    if (parameter.in === "path" && !value) value = await practiceJob();
    if (parameter.in === "path") path = path.replace(`{${parameter.name}}`, encodeURIComponent(value));
    else if (value) query.append(parameter.name, value);
  }
  return `.${path}?${query}`;
}

async function responseText(response) {
  const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
  const reply = isJson ? await response.json() : await response.text();
  if (reply.document) Object.assign(openDocument, { row: reply.document.row, revision: reply.document.revision });
  if (response.status === 201 && reply.name === EXAMPLE_NAME) practiceJobs.push(reply.id);
  const text = isJson ? JSON.stringify(reply, null, 2) : reply;
  return `${response.status} ${response.statusText}\n${text.slice(0, SHOWN_CHARACTERS)}`;
}

function routeCard(method, path, operation) {
  const parameters = operation.parameters ?? [];
  const content = operation.requestBody?.content;
  const schema = resolve(content?.["application/json"]?.schema);
  const inputs = parameters.map(parameterInput);
  const body = bodyInput(content, schema);
  const output = h("pre", { hidden: true, "aria-live": "polite" });

  /** Bring the example up to date. The box shows its default value only until someone types in it. */
  function showExample() {
    if (schema) body.defaultValue = JSON.stringify(exampleOf(schema), null, 2);
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const url = await urlOf(path, parameters, inputs);
      showExample();
      let payload;
      if (schema) payload = JSON.parse(body.value);
      else if (body) payload = body.files[0] ?? new Blob([EXAMPLE_FILE]);
      const response = await send(method, url, payload);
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
  const success = Object.entries(operation.responses).find(([status]) => status.startsWith("2"))[1];
  const replyFields = replyRows(resolve(success.content?.["application/json"]?.schema));
  const form = h(
    "form.stack.tight",
    { onsubmit },
    h("p", {}, prose(operation.description)),
    parameterRows.length > 0 && table(["Parameter", "Type", "Meaning", "Value"], parameterRows),
    fieldRows.length > 0 && table(["Field of the body", "Type", "Meaning"], fieldRows),
    body,
    h("div", {}, h("button.primary", {}, "Send")),
    output,
    replyFields.length > 0 && table(["Field of the reply", "Type", "Meaning"], replyFields),
  );
  const title = [h("span.tag", {}, method), h("code", {}, path), h("span.quiet", {}, operation.summary)];
  return h("details.card.route", { ontoggle: showExample }, h("summary", {}, title), form);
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

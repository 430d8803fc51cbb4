// The API reference, from the service's own OpenAPI document.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { card, note, table } from "./parts.js";

const joined = (parts, separator) => parts.flatMap((part, index) => (index ? [separator, part] : [part]));

function typeOf(schema = {}) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return h("a", { href: `#${name}` }, name);
  }
  if (schema.anyOf ?? schema.oneOf) return joined((schema.anyOf ?? schema.oneOf).map(typeOf), " or ");
  if (schema.enum) return schema.enum.join(", ");
  if (schema.items) return ["list of ", typeOf(schema.items)];
  if (schema.additionalProperties instanceof Object) return ["map to ", typeOf(schema.additionalProperties)];
  return [schema.type ?? "any"].flat().join(" or ");
}

function field(name, schema, isRequired) {
  const fallback = schema.default != null && `Default: ${JSON.stringify(schema.default)}`;
  return [
    h("code", name),
    typeOf(schema),
    [isRequired && "Required", schema.description?.replace(/\.$/, ""), fallback].filter(Boolean).join(". "),
  ];
}

function fieldsOf({ properties, required = [] }) {
  const rows = Object.entries(properties).map(([name, schema]) => field(name, schema, required.includes(name)));
  return table(["Field", "Type", ""], rows);
}

const bodies = (content = {}) =>
  joined(
    Object.entries(content).map(([type, { schema }]) => [
      type,
      schema?.$ref || schema?.anyOf || schema?.items ? [": ", typeOf(schema)] : [],
    ]),
    ", ",
  );

function operation(path, method, { description, parameters = [], requestBody, responses }) {
  const json = requestBody?.content["application/json"]?.schema;
  const given = parameters.map(({ name, schema, required }) => field(name, schema, required));
  const answers = Object.entries(responses).map(([status, answer]) => [
    status,
    answer.description,
    bodies(answer.content),
  ]);
  return h(
    "details.operation",
    h(
      "summary",
      h(`span.badge.${method === "get" ? "busy" : "wary"}`, method.toUpperCase()),
      h("code", path),
      h("span.quiet", description?.split("\n")[0].replaceAll("`", "")),
    ),
    description?.includes("\n") && h("p", description),
    given.length > 0 && table(["Parameter", "Type", ""], given),
    requestBody && note("Body: ", bodies(requestBody.content)),
    json?.properties && fieldsOf(json),
    json?.examples?.map((example) => h("pre.body", JSON.stringify(example, null, 2))),
    table(["Status", "", "Body"], answers),
  );
}

function shape([name, schema]) {
  return card(
    name,
    name,
    schema.description && note(schema.description),
    schema.properties ? fieldsOf(schema) : h("p", [typeOf(schema)]),
  );
}

const api = await get("openapi.json");
const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map((each) => [path, ...each]),
);
patch(
  document.getElementById("view"),
  h("div.heading", h("h1", `REST API ${api.info.version}`)),
  api.components.securitySchemes && note("Send the service's token as ", h("code", "Authorization: Bearer TOKEN"), "."),
  [...Map.groupBy(operations, ([, , details]) => details.tags?.[0] ?? "other")].map(([tag, members]) =>
    card(
      tag,
      tag[0].toUpperCase() + tag.slice(1),
      members.map((member) => operation(...member)),
    ),
  ),
  h("div.heading", h("h1", "Bodies")),
  Object.entries(api.components.schemas).map(shape),
);

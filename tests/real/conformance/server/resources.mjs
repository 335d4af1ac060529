// Three fixed resources and one template.
import { PNG } from "./content.mjs";
import { RpcError } from "./rpc.mjs";

const resources = [
  { uri: "test://static-text", mimeType: "text/plain", text: "Never changes." },
  { uri: "test://static-binary", mimeType: "image/png", blob: PNG },
  { uri: "test://watched-resource", mimeType: "text/plain", text: "Worth subscribing to." },
];
const template = { uriTemplate: "test://template/{id}/data", name: "record", mimeType: "application/json" };

function fromTemplate(uri) {
  const id = /^test:\/\/template\/([^/]+)\/data$/.exec(uri)?.[1];
  return id && { uri, mimeType: template.mimeType, text: JSON.stringify({ id }) };
}

export const resourceMethods = {
  "resources/list": () => ({
    resources: resources.map(({ uri, mimeType }) => ({ uri, mimeType, name: new URL(uri).host })),
  }),
  "resources/templates/list": () => ({ resourceTemplates: [template] }),
  "resources/read"({ uri }) {
    const found = resources.find((resource) => resource.uri === uri) ?? fromTemplate(uri);
    if (!found) throw new RpcError(-32002, `No resource ${uri}`, { uri });
    return { contents: [found] };
  },
};

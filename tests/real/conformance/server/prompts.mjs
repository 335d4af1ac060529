// Prompts and the completion of their arguments. `run` returns one content block per message.
import { embedded, form, image, string, text } from "./content.mjs";
import { invalidParams } from "./rpc.mjs";

const WORDS = ["tea", "test", "testing", "token"];

const prompts = new Map(
  Object.entries({
    test_simple_prompt: { description: "Has only text", run: () => [text("Say something.")] },
    test_prompt_with_image: { description: "Has an image", run: () => [image, text("What is this?")] },
    test_prompt_with_arguments: {
      description: "Quotes its arguments",
      required: ["arg1", "arg2"],
      run: ({ arg1, arg2 }) => [text(`Compare ${arg1} with ${arg2}.`)],
    },
    test_prompt_with_embedded_resource: {
      description: "Has a resource",
      required: ["resourceUri"],
      run: ({ resourceUri }) => [embedded(resourceUri), text("Sum this up.")],
    },
    test_input_required_result_prompt: {
      description: "Asks for its subject",
      async run(_, call) {
        const answers = await call.ask({ subject: form("On what?", { context: string }) });
        return [text(JSON.stringify(answers))];
      },
    },
  }),
);

export function togglePrompt() {
  if (prompts.delete("toggled")) return;
  prompts.set("toggled", { description: "Comes and goes", run: () => [text("Hello.")] });
}

export const promptMethods = {
  "prompts/list": () => ({
    prompts: [...prompts].map(([name, { description, required }]) => ({
      name,
      description,
      arguments: required?.map((name) => ({ name, required: true })),
    })),
  }),
  async "prompts/get"({ name, arguments: args = {} }, call) {
    const prompt = prompts.get(name);
    if (!prompt) throw invalidParams(`No prompt ${name}`);
    const missing = prompt.required?.find((key) => args?.[key] === undefined);
    if (missing) throw invalidParams(`The argument ${missing} is required`);
    return { messages: (await prompt.run(args, call)).map((content) => ({ role: "user", content })) };
  },
  "completion/complete": ({ argument }) => ({
    completion: { values: WORDS.filter((word) => word.startsWith(argument?.value ?? "")) },
  }),
};

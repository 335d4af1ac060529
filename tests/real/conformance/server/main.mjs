// The stdio server that the conformance suite reaches through the proxy.
// The suite fixes the names of its tools, prompts, resources and form fields.
import { legacy } from "./legacy.mjs";
import { modern } from "./modern.mjs";
import { serve } from "./rpc.mjs";

const era = new Map(Object.entries({ legacy, modern })).get(process.argv[2]);
if (!era) {
  console.error("usage: main.mjs legacy|modern");
  process.exit(2);
}
serve(era);

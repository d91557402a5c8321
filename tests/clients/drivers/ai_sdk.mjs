// Runs the AI SDK's tool loop. It writes a line of JSON for each call and reads the result back; the last line is the outcome.
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { variant, url, model, prompt, stream, name, description } = JSON.parse(process.argv[2]);
const server = { baseURL: `${url}/v1`, apiKey: "none" };
const variants = {
  chat: { model: createOpenAI(server).chat(model) },
  "compatible-chat": { model: createOpenAICompatible({ name: "descant", ...server })(model) },
  "responses-item-reference": { model: createOpenAI(server)(model) },
  "responses-store-false": { model: createOpenAI(server)(model), providerOptions: { openai: { store: false } } },
  messages: { model: createAnthropic(server)(model) },
};

const results = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const report = (line) => console.log(JSON.stringify(line));

async function execute(call) {
  report({ call });
  return JSON.parse((await results.next()).value);
}

async function answer() {
  const inputSchema = z.object({ city: z.string(), postcode: z.string(), days: z.number().int() });
  const tools = { [name]: tool({ description, inputSchema, execute }) };
  const request = { ...variants[variant], prompt, tools, stopWhen: stepCountIs(4), maxRetries: 0 };
  if (!stream) return (await generateText(request)).text;
  const result = streamText({ ...request, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
  }
  return await result.text;
}

globalThis.AI_SDK_LOG_WARNINGS = false;
await answer().then(
  (text) => report({ answer: text }),
  (error) => report({ error: error.message ?? JSON.stringify(error) }),
);
process.exit(0);

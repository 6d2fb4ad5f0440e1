// A client made from the protos alone. It sends an ONNX file as it is, and runs it on inputs given as JSON:
//
//     npm install
//     node client.mjs localhost:50051 model.onnx '{"x": [[1, 2], [3, 4]]}'
//
// The model may also be one that the server has, as models/NAME. GRAPHKILN_TOKEN is sent if it is set.
import { createReadStream, statSync } from "node:fs";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const CHUNK_BYTES = 1 << 20;
// Data is little-endian, as typed arrays are on nearly every machine.
const ARRAYS = { DATA_TYPE_F32: Float32Array, DATA_TYPE_S32: Int32Array, DATA_TYPE_S64: BigInt64Array };

const [address, model, feed] = process.argv.slice(2);
if (!feed) {
  console.error("usage: node client.mjs ADDRESS MODEL INPUTS");
  process.exit(2);
}
const protos = protoLoader.loadSync("graphkiln/v1/service.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  longs: String, // Handles use all 64 bits, which a Number would round.
  enums: String,
  defaults: true,
});
const { GraphService } = grpc.loadPackageDefinition(protos).graphkiln.v1;
const service = new GraphService(address, grpc.credentials.createInsecure(), {
  "grpc.max_receive_message_length": 64 << 20,
});
const headers = new grpc.Metadata();
if (process.env.GRAPHKILN_TOKEN) headers.set("authorization", `Bearer ${process.env.GRAPHKILN_TOKEN}`);
const call = (method, request) => promisify(service[method]).call(service, request, headers);

function upload(file) {
  async function* messages() {
    yield { tensor: { dataType: "DATA_TYPE_U8", dims: [statSync(file).size] } };
    for await (const chunk of createReadStream(file, { highWaterMark: CHUNK_BYTES })) yield { chunk };
  }
  return new Promise((resolve, reject) => {
    const stream = service.Upload(headers, (error, reply) => (error ? reject(error) : resolve(reply.tensor.handle)));
    pipeline(Readable.from(messages()), stream).catch(reject);
  });
}

async function compile(file) {
  const onnxHandle = await upload(file);
  try {
    return await call("Compile", { onnxHandle });
  } finally {
    await call("Free", { handles: [onnxHandle] });
  }
}

function arrayType({ name, dataType }) {
  if (!ARRAYS[dataType]) throw new Error(`${name ?? "an output"} is ${dataType}: add that type to ARRAYS`);
  return ARRAYS[dataType];
}

function encode(port, nested) {
  if (nested === undefined) throw new Error(`the inputs lack ${port.name}`);
  const dims = [];
  for (let level = nested; Array.isArray(level); level = level[0]) dims.push(level.length);
  const Typed = arrayType(port);
  const values = Typed.from([nested].flat(Infinity), Typed === BigInt64Array ? BigInt : Number);
  return { id: port.id, dataType: port.dataType, dims, data: Buffer.from(values.buffer) };
}

async function decode(tensor) {
  const chunks = tensor.new ? [] : [tensor.data];
  if (tensor.new) {
    // It was too large for the reply, and waits on the server.
    for await (const { chunk } of service.Download({ handle: tensor.handle }, headers)) chunks.push(chunk);
    await call("Free", { handles: [tensor.handle] });
  }
  const aligned = new Uint8Array(Buffer.concat(chunks)).buffer;
  return { shape: tensor.dims.map(Number), values: Array.from(new (arrayType(tensor))(aligned), Number) };
}

try {
  const { compiled } = await (model.startsWith("models/") ? call("Query", { executableId: model }) : compile(model));
  const given = JSON.parse(feed);
  const inputs = compiled.inputs.map((port) => encode(port, given[port.name]));
  const { outputs } = await call("Execute", { executableId: compiled.id, inputs });
  const named = outputs.map(async (tensor, place) => [compiled.outputs[place].name, await decode(tensor)]);
  console.log(JSON.stringify(Object.fromEntries(await Promise.all(named))));
} catch (error) {
  const [reason] = error.metadata?.get("graphkiln-reason") ?? [];
  console.error(reason ? `${reason}: ${error.details}` : error.message);
  process.exitCode = 1;
} finally {
  service.close();
}

import { createServer } from "node:http";

/** Serves `handler` on loopback, and prints the URL of `path` once a client can connect. */
export function listen(port, path, handler) {
  const server = createServer(handler);
  server.listen(Number(port ?? 0), "127.0.0.1", () => {
    console.log(`http://127.0.0.1:${server.address().port}${path}`);
  });
}

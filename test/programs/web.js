// web.js single | cluster | shared: serves POST requests by echoing them.
// web.js client REQUESTS: checks the echoes, prints who answered, and stays until its input ends.
"use strict";
const assert = require("assert");
const cluster = require("cluster");
const crypto = require("crypto");
const http = require("http");

const address = { host: "127.0.0.1", port: 8080 };
const connections = 4;
const bodySize = 256 << 10;

function serve() {
    const server = http.createServer((request, response) => {
        response.setHeader("worker", process.pid);
        request.pipe(response);
    });
    server.keepAliveTimeout = 0;
    server.listen(address);
}

async function echo(agent) {
    const body = crypto.randomBytes(bodySize);
    const response = await new Promise((resolve, reject) => {
        http.request({ ...address, agent, method: "POST" }, resolve).on("error", reject).end(body);
    });
    const chunks = [];
    for await (const chunk of response) chunks.push(chunk);
    assert(Buffer.concat(chunks).equals(body));
    return Number(response.headers.worker);
}

async function client(requests) {
    const workers = await Promise.all(Array.from({ length: connections }, async () => {
        const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
        let worker;
        for (let i = 0; i < requests / connections; i++) worker = await echo(agent);
        return worker;
    }));
    console.log(JSON.stringify(workers));
    process.stdin.resume();
}

const [role, requests] = process.argv.slice(2);
if (role === "client") {
    client(Number(requests));
} else if (role === "single" || cluster.isWorker) {
    serve();
} else {
    cluster.schedulingPolicy = role === "shared" ? cluster.SCHED_NONE : cluster.SCHED_RR;
    cluster.fork();
    cluster.fork();
}

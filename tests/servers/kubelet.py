"""A stand-in for the Kubernetes scheduler and kubelet, which runs each pod's own command as a process.

It serves port forwarding and logs. Pods share one network, and service names resolve to loopback.
Usage: python kubelet.py DIRECTORY, where DIRECTORY holds kubelet.crt and kubelet.key.
"""

import asyncio
import base64
import json
import os
import re
import signal
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import kr8s
from aiohttp import web
from kr8s.asyncio.objects import Node, Pod, Secret, Service

NODE_NAME = "node"
AVAILABLE_IMAGE = "dermascale:latest"
DIRECTORY = Path(sys.argv[1])
IMAGE_ENV = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "HOME") if name in os.environ}


async def set_container_status(pod, state, is_ready=False):
    container = pod.raw["spec"]["containers"][0]
    container_status = {
        "name": container["name"],
        "image": container["image"],
        "state": state,
        "ready": is_ready,
    }
    conditions = [{"type": name, "status": str(is_ready)} for name in ("Ready", "ContainersReady")]
    status = {"phase": "Running", "containerStatuses": [container_status], "conditions": conditions}
    await pod.patch({"status": status}, subresource="status")


async def resolve_environment(container):
    env = dict(IMAGE_ENV)
    for variable in container.get("env", []):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            secret = await Secret.get(reference["name"])
            env[variable["name"]] = base64.b64decode(secret.raw["data"][reference["key"]]).decode()
        else:
            env[variable["name"]] = variable["value"]
    return env


async def wait_for_port(port, process):
    while process.returncode is None:
        with suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
            return
        await asyncio.sleep(0.3)


async def run_pod(pod):
    binding = {"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": NODE_NAME}}
    url = f"pods/{pod.name}/binding"
    async with pod.api.call_api("POST", url=url, namespace=pod.namespace, content=json.dumps(binding)):
        pass
    container = pod.raw["spec"]["containers"][0]
    if container["image"] != AVAILABLE_IMAGE:
        waiting = {"reason": "ImagePullBackOff", "message": f"Back-off pulling image {container['image']}"}
        await set_container_status(pod, {"waiting": waiting})
        return
    env = await resolve_environment(container)
    command = [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], word) for word in container["args"]]
    service_names = [f"{service.name}.{service.namespace}" async for service in Service.list()]
    hosts_path = DIRECTORY / f"{pod.name}.hosts"
    hosts_path.write_text(f"127.0.0.1 localhost {os.uname().nodename} {' '.join(service_names)}\n")
    with (DIRECTORY / f"{pod.name}.log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            *("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"),
            *("sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts_path, *command),
            env=env,
            stdout=log,
            stderr=log,
            cwd=DIRECTORY,
        )
    try:
        if probe := container.get("readinessProbe"):
            ports = {port["name"]: port["containerPort"] for port in container["ports"]}
            await wait_for_port(ports[probe["tcpSocket"]["port"]], process)
        await set_container_status(pod, {"running": {}}, is_ready=process.returncode is None)
        await set_container_status(pod, {"terminated": {"exitCode": await process.wait()}})
    finally:
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGKILL)


async def serve_log(request):
    return web.Response(text=(DIRECTORY / f"{request.match_info['pod']}.log").read_text())


async def serve_port_forward(request):
    port = int(request.query["port"])
    websocket = web.WebSocketResponse(max_msg_size=0)
    await websocket.prepare(request)
    # The first frame of the data channel and of the error channel holds the port.
    for channel in (0, 1):
        await websocket.send_bytes(bytes([channel]) + port.to_bytes(2, "little"))
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def forward_replies():
        while data := await reader.read(1 << 15):  # The buffer size of a real container runtime.
            await websocket.send_bytes(b"\0" + data)
        await websocket.close()

    reply_task = asyncio.create_task(forward_replies())
    async for message in websocket:
        writer.write(message.data[1:])
    reply_task.cancel()
    writer.close()
    return websocket


async def main():
    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", serve_log)
    application.router.add_route("*", "/portForward/{namespace}/{pod}", serve_port_forward)
    runner = web.AppRunner(application)
    await runner.setup()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(DIRECTORY / "kubelet.crt", DIRECTORY / "kubelet.key")
    await web.TCPSite(runner, "127.0.0.1", 10250, ssl_context=context).start()
    status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
    await (await Node({"metadata": {"name": NODE_NAME}, "status": status})).create()
    tasks = {}
    while True:
        async for pod in Pod.list():
            if "deletionTimestamp" in pod.raw["metadata"]:
                if pod.name in tasks:
                    tasks[pod.name].cancel()
                with suppress(kr8s.NotFoundError):
                    await pod.delete(force=True)
            elif pod.name not in tasks:
                tasks[pod.name] = asyncio.create_task(run_pod(pod))
        await asyncio.sleep(0.5)


asyncio.run(main())

"""A loopback mock of the ISIC API v2, which also serves plain files."""

import base64
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from jobs.settings.archive import ArchiveSettings

SIGNATURE = "s3cr3t%2Fsign%3D"
TOKEN = "test-access-token"
PRIVATE_COLLECTION = 99
MELANOMA = {"diagnosis_1": "Malignant", "diagnosis_2": "Malignant melanocytic proliferations (Melanoma)"}


class RequestRecord(NamedTuple):
    time: float
    path: str
    response_bytes: int


class IsicServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api_url = f"{self.url}/api/v2"
        self.items = []
        self.files = {}
        self.page_size = 100
        self.supports_ranges = True
        self.requests = []
        self.faults = {}
        """Path substring -> the responses to its next requests. Each is a status, (status, headers),
        "stall", "truncate", a replacement body, or None for the normal response."""
        self.is_closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.is_closing.set()
        self.shutdown()
        self.server_close()

    def make_settings(self, **overrides):
        return ArchiveSettings(**{"api_url": self.api_url, "api_requests_per_second": 4000, **overrides})

    def add_image(
        self, image_id, data, collection=60, image_type="dermoscopic", manipulation=None, **clinical
    ):
        self.files[f"/images/{image_id}.jpg"] = data
        acquisition = {"image_type": image_type}
        if manipulation:
            acquisition["image_manipulation"] = manipulation
        item = {
            "isic_id": image_id,
            "public": True,
            "copyright_license": "CC-BY",
            "attribution": "Hospital Clínic",
            "metadata": {"acquisition": acquisition, "clinical": clinical},
        }
        self.items.append((collection, item))

    def sign_url(self, path):
        return f"{self.url}{path}?Expires={time.time_ns()}&Signature={SIGNATURE}"

    def count_requests(self, path_substring):
        return sum(path_substring in request.path for request in self.requests)

    def search_items(self, parameters, is_logged_in):
        is_first_page = "cursor" not in parameters
        if not is_first_page:
            parameters = json.loads(base64.urlsafe_b64decode(parameters["cursor"]))
        terms = [term.partition(":") for term in parameters.get("query", "").split(" AND ") if term]
        if not all(separator for _, separator, _ in terms):
            return 400, b'{"message": "Could not parse search query."}'
        matches = [
            item
            for collection, item in self.items
            if str(collection) in parameters.get("collections", str(collection)).split(",")
            and (is_logged_in or collection != PRIVATE_COLLECTION)
            and all(
                any(group.get(field) == value.strip('"') for group in item["metadata"].values())
                for field, _, value in terms
            )
        ]
        start = parameters.get("start", 0)
        end = start + min(int(parameters.get("limit", 100)), self.page_size)
        cursor = base64.urlsafe_b64encode(json.dumps({**parameters, "start": end}).encode())
        next_url = f"{self.api_url}/images/search/?{urlencode({'cursor': cursor})}"
        page = {
            "results": [
                item | {"files": self._describe_files(item["isic_id"])} for item in matches[start:end]
            ],
            "count": len(matches) if is_first_page else None,
            "next": next_url if end < len(matches) else None,
            "previous": None,
        }
        return 200, json.dumps(page).encode()

    def _describe_files(self, image_id):
        path = f"/images/{image_id}.jpg"
        return {
            "full": {"url": self.sign_url(path), "size": len(self.files[path])},
            "thumbnail_256": {"url": self.sign_url(f"/thumbnails/{image_id}.jpg"), "size": 1},
        }


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        url = urlsplit(self.path)
        queues = (queue for substring, queue in server.faults.items() if substring in url.path and queue)
        fault = next((queue.pop(0) for queue in queues), None)
        status, body = self._build_response(url)
        headers = {}
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if byte_range and status == 200 and server.supports_ranges:
            status = 206
            headers = {"Content-Range": f"bytes {byte_range[1]}-{byte_range[2]}/{len(body)}"}
            body = body[int(byte_range[1]) : int(byte_range[2]) + 1]
        if isinstance(fault, bytes):
            body = fault
        elif isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            body = b""
        server.requests.append(RequestRecord(time.monotonic(), url.path, len(body) * (self.command == "GET")))
        if fault == "stall":
            server.is_closing.wait()
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "truncate" else body)

    def do_HEAD(self):
        self.do_GET()

    def _build_response(self, url):
        if url.path == "/api/v2/images/search/":
            return self.server.search_items(
                dict(parse_qsl(url.query)), self.headers["Authorization"] == f"Bearer {TOKEN}"
            )
        if url.path not in self.server.files:
            return 404, b""
        return (200, self.server.files[url.path]) if url.query.endswith(SIGNATURE) else (403, b"")

    def log_message(self, *arguments):
        pass

"""The examples in the OpenAPI schema. A test makes these calls on a server and compares the answers."""

STREAM = "sensors"
SETTINGS = {"columns": ["x", "y"], "k": 2}
POINTS = {"points": [[0, 0], [0, 2], [2, 0], [2, 2], [9, 9], [11, 11]]}
NAMED_POINTS = {"points": [{"x": 1, "y": 1}, {"y": 500, "x": 500}]}
CSV = "x,y\n1,1\n500,500\n"
JOB_REQUEST = {"input": "trips/*.csv", "output": "labelled.parquet", "k": 2}

_TIME = 1767225600.0

HEALTH = {"status": "ok", "version": "0.1.0", "damaged_streams": []}
INFO = {
    "name": STREAM,
    "settings": SETTINGS | {"method": "kmeans", "scale": "auto", "max_entries": 2000},
    "columns": ["x", "y"],
    "rows": 0,
    "skipped_rows": 0,
    "version": 0,
    "damage": None,
}
RECEIPT = {"accepted": 6, "skipped": 0, "version": 1}
MERGE_RECEIPT = RECEIPT | {"version": 2}
RESULT = {
    "method": "kmeans",
    "k": 2,
    "basis": "summary",
    "rows": 6,
    "skipped_rows": 0,
    "columns": ["x", "y"],
    "scale": "none",
    "sse": 12.0,
    "entries": 6,
    "version": 1,
    "warnings": [],
    "clusters": [
        {"id": 0, "size": 4, "share": 0.6667, "center": [1.0, 1.0], "spread": [1.0, 1.0], "sse": 8.0},
        {"id": 1, "size": 2, "share": 0.3333, "center": [10.0, 10.0], "spread": [1.0, 1.0], "sse": 4.0},
    ],
}
PREDICTION = {"labels": [0, 1], "distances": [0.0, 692.96], "outliers": [False, True], "version": 1}
EVENTS = {
    "events": [{"type": "born", "clusters": [cluster], "version": 1, "time": _TIME} for cluster in (0, 1)],
    "version": 1,
    "more": False,
    "missed": False,
}
HISTORY = {
    "points": [
        {
            "version": 1,
            "time": _TIME,
            "ids": [0, 1],
            "sizes": [4.0, 2.0],
            "centers": [[1.0, 1.0], [10.0, 10.0]],
        }
    ]
}
QUEUED_JOB = {
    "id": "50d858e0985ecc7f60418aaf0cc5ab58",
    "state": "queued",
    "input": ["trips/*.csv"],
    "options": {"output": "labelled.parquet", "k": 2},
    "progress": {"stage": "queued", "done": 0, "total": None},
    "created": _TIME,
}
LISTED_JOB = QUEUED_JOB | {"state": "done", "progress": {"stage": "done", "done": 6, "total": 6}}
JOB = LISTED_JOB | {"result": RESULT | {"basis": "rows", "version": None}}

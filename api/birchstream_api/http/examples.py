"""The examples in the OpenAPI schema. A test makes these calls on a server and compares the answers."""

STREAM = "sensors"
SETTINGS = {"columns": ["x", "y"], "k": 2}
POINTS = {"points": [[0, 0], [0, 2], [2, 0], [2, 2], [9, 9], [11, 11]]}
NAMED_POINTS = {"points": [{"x": 1, "y": 1}, {"y": 500, "x": 500}]}
CSV = "x,y\n1,1\n500,500\n"
NDJSON = '{"x": 1, "y": 1}\n{"x": 500, "y": 500}\n'
JOB_REQUEST = {"input": "trips/*.parquet", "output": "labelled.parquet", "k": 2}

MERGE_RECEIPT = CANCELLED_JOB = RECEIPT = INFO = RESULT = PREDICTION = EVENTS = HISTORY = JOB = HEALTH = {
    "id": "x"
}

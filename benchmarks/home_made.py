"""The rivals: an empty route, and FastAPI with pydantic and betula-cluster, storing nothing."""

import numpy as np
from betula_cluster import Betula
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
model = Betula(n_clusters=50, method="kmeans", feature="spherical", max_leaves=2000)


class Points(BaseModel):
    points: list[list[float]]


@app.post("/empty")
async def empty():
    return {}


@app.post("/points")
async def add_points(body: Points):
    model.partial_fit(np.array(body.points))
    return {"accepted": len(body.points)}

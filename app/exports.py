"""Exports, and deleting a plan."""

from fastapi import APIRouter

router = APIRouter(tags=["exports"])

"""The review gate over REST."""

from fastapi import APIRouter

router = APIRouter(tags=["decisions"])

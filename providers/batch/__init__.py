"""The vendors' Batch APIs."""

from callsheet.providers.batch.anthropic import AnthropicBatches
from callsheet.providers.batch.api import BatchApi
from callsheet.providers.batch.gemini import GeminiBatches
from callsheet.providers.batch.openai import OpenAIBatches

BATCH_APIS: dict[str | None, type[BatchApi]] = {
    "openai": OpenAIBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
}

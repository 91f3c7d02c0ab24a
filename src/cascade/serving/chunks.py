"""Where vLLM lets a prefill chunk end, and what else a chunk takes from a step's budget.

vLLM applies these rules itself. The plan must know them too, or it would give tokens to a request that
cannot use them. Every modality is called an image here.
"""

from bisect import bisect_left

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus


class ChunkRules:
    """The rules of one server. The methods change nothing, and their `start` counts the tokens before the chunk."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._mamba: bool = scheduler.need_mamba_block_aligned_split
        self._whole_images: bool = scheduler.scheduler_config.disable_chunked_mm_input
        self._lookahead: int = scheduler.num_prefill_lookahead
        self._step_tokens: int = scheduler.max_num_scheduled_tokens
        self._spec_tokens: int = scheduler.num_spec_tokens
        speculative = scheduler.vllm_config.speculative_config
        self._draft_slots: int = speculative.max_num_new_slots_for_drafting if speculative else 0

    def longest(self, request: Request, start: int, most_tokens: int) -> int:
        """Return the longest chunk of at most `most_tokens` that vLLM would run, or 0 if there is none."""
        left_tokens: int = request.num_tokens - start
        tokens = max(min(most_tokens, left_tokens), 0)
        if not (self._mamba or self._lookahead > 1 or request.mm_features):
            return tokens
        if not (encodable := self._encodable(request, start, tokens)):
            return 0
        if chunk := self._settled(request, start, encodable):
            return chunk
        # If no step could keep every rule, as with two images side by side, vLLM's own cut is taken.
        if self._settled(
            request, start, self._encodable(request, start, min(self._step_tokens, left_tokens))
        ):
            return 0
        return tokens if self._cut(request, start, tokens) else 0

    def shortest(self, request: Request, start: int, most_tokens: int) -> int:
        """Return the shortest chunk of at most `most_tokens` that vLLM would run, or 0 if there is none."""
        longest = self.longest(request, start, most_tokens)
        return bisect_left(range(longest), True, key=lambda tokens: self.longest(request, start, tokens) > 0)

    def extra_tokens(self, request: Request, start: int) -> int:
        """Return what speculative decoding adds to a chunk. vLLM pads one that is admitted with one token left."""
        if self._spec_tokens and request.num_tokens - start == 1 and request.status != RequestStatus.RUNNING:
            return self._draft_slots + self._spec_tokens
        return self._draft_slots

    def decode_tokens(self, decodes: list[Request]) -> int:
        """Return what these decodes take of a step's budget, with their drafts."""
        if not self._spec_tokens:
            return len(decodes)
        return sum([1 + self._draft_slots + len(request.spec_token_ids) for request in decodes])

    def _settled(self, request: Request, start: int, tokens: int) -> int:
        """Cut a chunk until it keeps all the rules, since one rule's cut can break another."""
        while tokens and (shorter := self._cut(request, start, tokens)) < tokens:
            tokens = shorter
        return tokens

    def _cut(self, request: Request, start: int, tokens: int) -> int:
        # These are the stock methods, since the plug-in's own also hold a chunk to its share.
        if self._mamba:
            hit_tokens = start - request.num_computed_tokens
            tokens = Scheduler._mamba_block_aligned_split(self._scheduler, request, tokens, hit_tokens)
        if self._whole_images:
            for image in (feature.mm_position for feature in request.mm_features):
                # A drafter reads ahead, so a chunk that cannot hold the image ends that far before it.
                if image.offset - self._lookahead < start + tokens < image.offset + image.length:
                    tokens = max(image.offset - start - self._lookahead, 0)
                    break
        return int(Scheduler._reserve_prefill_lookahead(self._scheduler, request, start, tokens))

    def _encodable(self, request: Request, start: int, tokens: int) -> int:
        """End a chunk before the first image for which the encoder's cache has no room."""
        cache, embeds = self._scheduler.encoder_cache_manager, {}
        for index, feature in enumerate(request.mm_features):
            image = feature.mm_position
            reached = start - image.length < image.offset < start + tokens
            if reached and cache.get_cached_num_encoder_embeds(request, index) is None:
                embeds[feature.identifier] = image.get_num_embeds()
                if sum(embeds.values()) > cache.num_freeable_slots:
                    return max(int(image.offset) - start, 0)
        return tokens

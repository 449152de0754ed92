"""Loaders that run call by call, as the trainers' do. Nothing here uses tokshard or NumPy's random.

Each takes the shards as lists, and yields what one rank reads in each call: B * T + 1 tokens.
"""

import random
from itertools import chain, cycle, islice


def _twister(seed):
    """Seeded as the paper's `init_genrand` does."""
    state = [seed]
    for n in range(1, 624):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + n) % 2**32)
    generator = random.Random()
    generator.setstate((3, (*state, 624), None))
    return generator


def llmc(shards, rank, ranks, batch, length):
    generator = _twister(42 + rank)

    def shuffle(items):
        for i in reversed(range(1, len(items))):
            j = generator.getrandbits(32) % (i + 1)
            items[i], items[j] = items[j], items[i]
        return items

    order, stride = list(shards), ranks * batch * length
    while True:
        for tokens in shuffle(order):
            for slot in shuffle([*range((len(tokens) - 1) // stride)]):
                yield tokens[slot * stride + rank * batch * length :][: batch * length + 1]


def llmc_python(shards, rank, ranks, batch, length):
    stride = ranks * batch * length
    for tokens in cycle(shards):
        position = rank * batch * length
        while True:
            yield tokens[position : position + batch * length + 1]
            position += stride
            if position + stride + 1 > len(tokens):
                break


def parameter_golf(shards, rank, ranks, batch, length):
    stream, span = chain.from_iterable(cycle(shards)), batch * length + 1
    while True:
        yield [*islice(stream, span * ranks)][rank * span :][:span]


def rows_of(loader, shards, ranks, batch, length):
    """All of a run, each with its rank."""
    for calls in zip(*(loader(shards, r, ranks, batch, length) for r in range(ranks)), strict=True):
        for rank, tokens in enumerate(calls):
            yield from ((rank, tokens[b * length :][: length + 1]) for b in range(batch))


def blend(weights, size):
    """The part of each sample, and its turn in that part."""
    taken = [0] * len(weights)
    for sample in range(size):
        errors = [w * max(sample, 1) - count for w, count in zip(weights, taken, strict=True)]
        part = errors.index(max(errors))
        yield part, taken[part]
        taken[part] += 1

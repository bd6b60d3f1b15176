import asyncio

from fastapi import FastAPI, Request

from streetrisk.api.concurrency import RequestCoalescer, get_limiter


def test_later_callers_share_a_new_read_instead_of_the_running_one():
    has_started = asyncio.Event()
    may_finish = asyncio.Event()
    results = []

    async def read_value():
        results.append(str(len(results)))
        has_started.set()
        await may_finish.wait()
        return results[-1]

    async def call_concurrently():
        coalescer = RequestCoalescer(read_value)
        first_call = asyncio.create_task(coalescer())
        await has_started.wait()
        later_calls = [asyncio.create_task(coalescer()) for _ in range(3)]
        await asyncio.sleep(0)
        may_finish.set()
        return await asyncio.gather(first_call, *later_calls)

    assert asyncio.run(call_concurrently()) == ["0", "1", "1", "1"]


def make_request_to_new_app():
    app = FastAPI()
    app.state.limiters = {}
    return Request({"type": "http", "app": app})


def test_each_app_has_one_limiter_for_each_name():
    request = make_request_to_new_app()
    limiter = get_limiter(request, "upload")
    assert get_limiter(request, "upload") is limiter
    assert get_limiter(request, "export") is not limiter
    assert get_limiter(make_request_to_new_app(), "upload") is not limiter

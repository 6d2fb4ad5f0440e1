"""The native side of the thread teams: one call runs every step of an executable.

Each running call has a team, which its own thread leads. The leader deals each step's units into
one contiguous range for each member. A member takes from the front of its own range and then from
the back of the others'. So a member that is asleep, preempted or gone holds nobody up, and the
leader waits only for units that have been started.

That lets the runtime move a follower to another team at any moment. A follower has the same number
in every team, so two never share scratch.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from ..ir.scalars import BOOLEAN, S32, S64
from .control import Variable, call_address, function, loop, loop_while, stack, when
from .target import Target
from .values import Operand, Pointer, Value, builder, call, constant, lift, llvm_type, select

# Each field that threads fight over has a pair of cache lines to itself.
SPACING = 16


class Shared(enum.IntEnum):
    """Words of a team's state. Each member's range follows: its next unit, and in the high half its end."""

    SIZE = 0  # Of the largest team.
    KERNEL = 1
    FRAME = 2
    SLOTS = 3
    SCRATCH = 4
    SCRATCH_STEP = 5
    CONTROL = 6
    FOLLOWERS = 7  # By number, from one.
    PATIENCE = 8
    CHECKPOINT = 9  # What the leader calls after each slice of time. It may block, or cancel the call.
    UNFINISHED = SPACING
    SLICE_END = 2 * SPACING
    WORDS = 3 * SPACING


class Follower(enum.IntEnum):
    TEAM = 0  # Zero tells it to end.
    ASLEEP = SPACING
    SEMAPHORE = SPACING + 1
    WORDS = 2 * SPACING


class Control(enum.IntEnum):
    """Words that belong to one call."""

    FAULT = 0
    CANCELLED = 1
    WORDS = 2


class Step(enum.IntEnum):
    KERNEL = 0
    SLOTS = 1
    UNITS_SLOT = 2
    TICKS = 3  # Written by each run, for profiles.
    COUNTER_SLOT = 4  # In a loop: where the round's number goes.
    BACK = 5  # For the last step of a loop: how many steps the loop has,
    ROUNDS_SLOT = 6  # and where its number of rounds is.
    WORDS = 7


# How long an idle member spins before it sleeps, in pauses of some 20 ns. Between calls it is
# brief, as the threads that carry the reply need the core.
SPINS_IN_A_CALL = 20_000
SPINS_BETWEEN_CALLS = 200
SLICE_NANOSECONDS = 20_000_000
# It costs a few nanoseconds to read, and is right to a few milliseconds.
_CLOCK_MONOTONIC_COARSE = 6
_LOW_HALF = (1 << 32) - 1


def _read(word: Pointer) -> Value:
    return Value(builder().load_atomic(word.raw, "seq_cst", 8, typ=llvm_type(S64)), S64)


def _update(operation: str, word: Pointer, value: Operand) -> Value:
    return Value(builder().atomic_rmw(operation, word.raw, lift(value).raw, "seq_cst"), S64)


def _replace(word: Pointer, expected: Value, new: Value) -> Value:
    outcome = builder().cmpxchg(word.raw, expected.raw, new.raw, "seq_cst", "seq_cst")
    return Value(builder().extract_value(outcome, 1), BOOLEAN)


def _pause(target: Target) -> None:
    # Arm's `yield` takes no time on a core with one thread, so spins would end far too soon.
    instruction = "pause" if target.architecture == "x86_64" else "isb"
    builder().asm(ir.FunctionType(ir.VoidType(), []), instruction, "", [], side_effect=True)


@contextlib.contextmanager
def _denormals_flushed(target: Target) -> Iterator[None]:
    if target.architecture == "x86_64":
        saved, flushing = stack(S32, 1), stack(S32, 1)
        call("llvm.x86.sse.stmxcsr", None, saved.raw)
        flushing[0] = saved[0] | 0x8040
        call("llvm.x86.sse.ldmxcsr", None, flushing.raw)
        yield
        call("llvm.x86.sse.ldmxcsr", None, saved.raw)
    else:
        before = Value(call("llvm.aarch64.get.fpcr", llvm_type(S64)), S64)
        call("llvm.aarch64.set.fpcr", None, (before | 1 << 24).raw)
        yield
        call("llvm.aarch64.set.fpcr", None, before.raw)


def _range(team: Pointer, number: Operand) -> Pointer:
    return team + Shared.WORDS + number * SPACING


def _follower(followers: Value, number: Value) -> Pointer:
    return Pointer.at(followers, S64) + number * Follower.WORDS


def _is_member(follower: Pointer, team: Pointer) -> Value:
    return _read(follower + Follower.TEAM).equals(team.address)


@contextlib.contextmanager
def _each_follower(team: Pointer) -> Iterator[tuple[Value, Pointer]]:
    """Loop over those that are in the team now, the last first."""
    with loop(team[Shared.SIZE], start=1) as count:
        number = team[Shared.SIZE] - count
        with when(_is_member(follower := _follower(team[Shared.FOLLOWERS], number), team)):
            yield number, follower


def _now() -> Value:
    time = stack(S64, 2)
    call("clock_gettime", llvm_type(S32), constant(_CLOCK_MONOTONIC_COARSE, S32).raw, time.raw)
    return time[0] * 1_000_000_000 + time[1]


def _mind_the_time(team: Pointer) -> None:
    with when(_now() > team[Shared.SLICE_END]):
        call_address(team[Shared.CHECKPOINT])
        team[Shared.SLICE_END] = _now() + SLICE_NANOSECONDS
        # Those that joined in the middle of a long step.
        with _each_follower(team) as (_, follower):
            _wake(follower)


def _has_units(span: Value) -> Value:
    return span & _LOW_HALF < span >> 32


def _work(team: Pointer, number: Value, follower: Pointer | None = None) -> Value:
    """Run units until none is left to take, or the follower is moved. Returns how many were run."""
    done, previous = Variable(lift(0)), Variable(lift(-1))
    size = _read(team + Shared.SIZE)
    with loop(size) as distance:
        span = _range(team, (number + distance) % size)
        seen = Variable(lift(0))

        def look() -> Value:
            seen.value = _read(span)
            return _has_units(seen.value) if follower is None else _has_units(seen.value) & _is_member(follower, team)

        with loop_while(look):
            own, before = distance.equals(0), seen.value
            # The step is read only after a claim: it cannot change until that unit is reported done.
            with when(_replace(span, before, before + select(own, 1, -1 << 32))):
                unit = select(own, before & _LOW_HALF, (before >> 32) - 1)
                control = Pointer.at(team[Shared.CONTROL], S64)
                with when(_read(control + Control.CANCELLED).equals(0)):
                    scratch = team[Shared.SCRATCH] + number * team[Shared.SCRATCH_STEP]
                    frame, slots = team[Shared.FRAME], team[Shared.SLOTS]
                    call_address(team[Shared.KERNEL], frame, slots, unit, previous.value, scratch, control)
                    if follower is None:
                        _mind_the_time(team)
                done.value, previous.value = done.value + 1, unit
    with when(done.value > 0):
        _update("sub", team + Shared.UNFINISHED, done.value)
    return done.value


def _share(team: Pointer, step: Pointer, units: Value, target: Target) -> None:
    team[Shared.KERNEL], team[Shared.SLOTS] = step[Step.KERNEL], step[Step.SLOTS]
    team[Shared.UNFINISHED] = units
    members, end = Variable(lift(1)), Variable(units)
    with _each_follower(team):
        members.value = members.value + 1
    # The leader takes what is left, so it does not matter who has come or gone since they were counted.
    with _each_follower(team) as (number, follower), when(members.value > 1):
        first = end.value - end.value // members.value
        _update("xchg", _range(team, number), first | end.value << 32)
        with when((first < end.value) & (_read(follower + Follower.ASLEEP) > 0)):
            _wake(follower)
        members.value, end.value = members.value - 1, first
    _update("xchg", _range(team, 0), end.value << 32)
    _work(team, lift(0))
    with loop_while(lambda: _read(team + Shared.UNFINISHED) > 0):
        _pause(target)
        _mind_the_time(team)


@contextlib.contextmanager
def _each_step(steps: Pointer, count: Value, frame: Pointer, control: Pointer) -> Iterator[Pointer]:
    """In order, and those of a loop once in each round, until the call fails or is cancelled."""
    number, rounds_done = Variable(lift(0)), Variable(lift(0))

    def goes_on() -> Value:
        return (number.value < count) & (_read(control + Control.FAULT) | _read(control + Control.CANCELLED)).equals(0)

    with loop_while(goes_on):
        step, started = steps + number.value * Step.WORDS, ticks()
        with when(step[Step.COUNTER_SLOT] > 0):
            frame[step[Step.COUNTER_SLOT]] = rounds_done.value
        yield step
        step[Step.TICKS] = select(rounds_done.value > 0, step[Step.TICKS], 0) + ticks() - started
        number.value += 1
        with when(step[Step.BACK] > 0):
            again = rounds_done.value + 1 < frame[step[Step.ROUNDS_SLOT]]
            number.value -= select(again, step[Step.BACK], 0)
            rounds_done.value = select(again, rounds_done.value + 1, 0)


def _define_lead(module: Any, target: Target) -> None:
    with function(module, "lead", 3) as (address, steps, step_count), _denormals_flushed(target):
        team = Pointer.at(address, S64)
        control = Pointer.at(team[Shared.CONTROL], S64)
        team[Shared.SLICE_END] = _now() + SLICE_NANOSECONDS
        _update("xchg", team + Shared.PATIENCE, SPINS_IN_A_CALL)
        frame = Pointer.at(team[Shared.FRAME], S64)
        with _each_step(Pointer.at(steps, S64), step_count, frame, control) as step:
            units = frame[step[Step.UNITS_SLOT]]
            with when(units.equals(1)):
                # Nobody else could help, so their caches need not hear of it.
                call_address(
                    step[Step.KERNEL], team[Shared.FRAME], step[Step.SLOTS], 0, -1, team[Shared.SCRATCH], control
                )
            with when(units > 1):
                _share(team, step, units, target)
            _mind_the_time(team)
        _update("xchg", team + Shared.PATIENCE, SPINS_BETWEEN_CALLS)


def ticks() -> Value:
    return Value(call("llvm.readcyclecounter", llvm_type(S64)), S64)


def _wake(follower: Pointer) -> None:
    with when(_update("xchg", follower + Follower.ASLEEP, 0) > 0):
        call("sem_post", llvm_type(S32), (follower + Follower.SEMAPHORE).raw)


def _define_follow(module: Any, target: Target) -> None:
    with function(module, "follow", 2) as (followers, number), _denormals_flushed(target):
        follower, idle, address = _follower(followers, number), Variable(lift(0)), Variable(lift(0))

        def has_a_team() -> Value:
            address.value = _read(follower + Follower.TEAM)
            return ~address.value.equals(0)

        with loop_while(has_a_team):
            team = Pointer.at(address.value, S64)
            idle.value = select(_work(team, number, follower) > 0, 0, idle.value + 1)
            _pause(target)
            with when(idle.value > _read(team + Shared.PATIENCE)):
                _update("xchg", follower + Follower.ASLEEP, 1)
                # Work dealt before the flag was up would wake nobody. At worst this costs a spare wake.
                with when(_is_member(follower, team) & ~_has_units(_read(_range(team, number)))):
                    call("sem_wait", llvm_type(S32), (follower + Follower.SEMAPHORE).raw)
                _update("xchg", follower + Follower.ASLEEP, 0)
                idle.value = lift(0)


def _define_set_up(module: Any) -> None:
    with function(module, "prepare", 2) as (followers, size), loop(size, start=1) as number:
        semaphore = _follower(followers, number) + Follower.SEMAPHORE
        call("sem_init", llvm_type(S32), semaphore.raw, constant(0, S32).raw, constant(0, S32).raw)
    with function(module, "stop", 2) as (followers, size), loop(size, start=1) as number:
        follower = _follower(followers, number)
        _update("xchg", follower + Follower.TEAM, 0)
        call("sem_post", llvm_type(S32), (follower + Follower.SEMAPHORE).raw)


def define_team(module: Any, target: Target) -> None:
    _define_set_up(module)
    _define_lead(module, target)
    _define_follow(module, target)

"""The native side of the thread team: one call runs every step of an executable.

The leader deals each step's units into one contiguous range for each member. A member takes from
the front of its own range and then from the back of the others'. So a member that is asleep or
preempted holds nobody up, and the leader waits only for units that have been started.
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
    """Words of the team's state. The members' states follow it."""

    SIZE = 0
    KERNEL = 1
    FRAME = 2
    SLOTS = 3
    SCRATCH = 4
    SCRATCH_STEP = 5
    CONTROL = 6
    STOPPING = 7
    PATIENCE = 8
    UNFINISHED = SPACING
    WORDS = 2 * SPACING


class Member(enum.IntEnum):
    RANGE = 0  # The next unit, and in the high half the end.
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
_LOW_HALF = (1 << 32) - 1


def _read(word: Pointer) -> Value:
    return Value(builder().load_atomic(word.raw, "seq_cst", 8, typ=llvm_type(S64)), S64)


def _update(operation: str, word: Pointer, value: Operand) -> Value:
    return Value(builder().atomic_rmw(operation, word.raw, lift(value).raw, "seq_cst"), S64)


def _replace(word: Pointer, expected: Value, new: Value) -> Value:
    outcome = builder().cmpxchg(word.raw, expected.raw, new.raw, "seq_cst", "seq_cst")
    return Value(builder().extract_value(outcome, 1), BOOLEAN)


def _pause(target: Target) -> None:
    instruction = "pause" if target.architecture == "x86_64" else "yield"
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


def _member(team: Pointer, number: Value) -> Pointer:
    return team + Shared.WORDS + number * Member.WORDS


def _has_units(span: Value) -> Value:
    return span & _LOW_HALF < span >> 32


def _work(team: Pointer, number: Value) -> Value:
    """Run units until none is left to take. Returns how many were run."""
    done, previous = Variable(lift(0)), Variable(lift(-1))
    size = _read(team + Shared.SIZE)
    with when(number < size), loop(size) as distance:
        span = _member(team, (number + distance) % size) + Member.RANGE
        seen = Variable(lift(0))

        def look() -> Value:
            seen.value = _read(span)
            return _has_units(seen.value)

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
                done.value, previous.value = done.value + 1, unit
    with when(done.value > 0):
        _update("sub", team + Shared.UNFINISHED, done.value)
    return done.value


def _share(team: Pointer, step: Pointer, units: Value, target: Target) -> None:
    size = team[Shared.SIZE]
    team[Shared.KERNEL], team[Shared.SLOTS] = step[Step.KERNEL], step[Step.SLOTS]
    team[Shared.UNFINISHED] = units
    with loop(size) as number:
        member = _member(team, number)
        # Rounded up, so that with few units the leader has one.
        first, end = ((edge * units + size - 1) // size for edge in (number, number + 1))
        _update("xchg", member + Member.RANGE, first | end << 32)
        with when((first < end) & (_read(member + Member.ASLEEP) > 0)):
            _wake(member)
    _work(team, lift(0))
    with loop_while(lambda: _read(team + Shared.UNFINISHED) > 0):
        _pause(target)


@contextlib.contextmanager
def _each_step(steps: Pointer, count: Value, frame: Pointer, control: Pointer) -> Iterator[Pointer]:
    """In order, and those of a loop once in each round, until the call fails or is cancelled."""
    number, rounds_done = Variable(lift(0)), Variable(lift(0))

    def goes_on() -> Value:
        return (number.value < count) & (_read(control + Control.FAULT) | _read(control + Control.CANCELLED)).equals(0)

    with loop_while(goes_on):
        step, started = steps + number.value * Step.WORDS, _ticks()
        with when(step[Step.COUNTER_SLOT] > 0):
            frame[step[Step.COUNTER_SLOT]] = rounds_done.value
        yield step
        step[Step.TICKS] = select(rounds_done.value > 0, step[Step.TICKS], 0) + _ticks() - started
        number.value += 1
        with when(step[Step.BACK] > 0):
            again = rounds_done.value + 1 < frame[step[Step.ROUNDS_SLOT]]
            number.value -= select(again, step[Step.BACK], 0)
            rounds_done.value = select(again, rounds_done.value + 1, 0)


def _define_lead(module: Any, target: Target) -> None:
    with function(module, "lead", 3) as (address, steps, step_count), _denormals_flushed(target):
        team = Pointer.at(address, S64)
        control = Pointer.at(team[Shared.CONTROL], S64)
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
        _update("xchg", team + Shared.PATIENCE, SPINS_BETWEEN_CALLS)


def _ticks() -> Value:
    return Value(call("llvm.readcyclecounter", llvm_type(S64)), S64)


def _wake(member: Pointer) -> None:
    with when(_update("xchg", member + Member.ASLEEP, 0) > 0):
        call("sem_post", llvm_type(S32), (member + Member.SEMAPHORE).raw)


def _define_follow(module: Any, target: Target) -> None:
    with function(module, "follow", 2) as (address, number), _denormals_flushed(target):
        team = Pointer.at(address, S64)
        member, idle = _member(team, number), Variable(lift(0))
        with loop_while(lambda: _read(team + Shared.STOPPING).equals(0)):
            idle.value = select(_work(team, number) > 0, 0, idle.value + 1)
            _pause(target)
            with when(idle.value > _read(team + Shared.PATIENCE)):
                _update("xchg", member + Member.ASLEEP, 1)
                # Work dealt before the flag was up would wake nobody. At worst this costs a spare wake.
                with when(~_has_units(_read(member + Member.RANGE))):
                    call("sem_wait", llvm_type(S32), (member + Member.SEMAPHORE).raw)
                _update("xchg", member + Member.ASLEEP, 0)
                idle.value = lift(0)


def _define_set_up(module: Any) -> None:
    with function(module, "prepare", 2) as (address, size), loop(size) as number:
        semaphore = _member(Pointer.at(address, S64), number) + Member.SEMAPHORE
        call("sem_init", llvm_type(S32), semaphore.raw, constant(0, S32).raw, constant(0, S32).raw)
    with function(module, "stop", 2) as (address, size):
        team = Pointer.at(address, S64)
        _update("xchg", team + Shared.STOPPING, 1)
        with loop(size) as number:
            call("sem_post", llvm_type(S32), (_member(team, number) + Member.SEMAPHORE).raw)


def define_team(module: Any, target: Target) -> None:
    _define_set_up(module)
    _define_lead(module, target)
    _define_follow(module, target)

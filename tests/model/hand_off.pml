/* Requests to the daemon executor (daemon/executor/executor_thread.cc), for sums in place.
 *
 * A failure releases each rank from its wait. A rank that then finds its request undone poisons
 * its buffer, which the daemon may still be reading. So a request counts as done only if the group
 * had not failed when the daemon was through with it.
 */
#define W 3
#define CALLS 2
#define those(holds) (holds(0) && holds(1) && holds(2))
#define is_ready(rank) (ready[rank] >= call)
#define INPUT call
#define SUM (10 + call)
#define POISON 99

byte buffers[W];
byte ready[W], done[W];
bool released[W];
bool failed;

active [W] proctype rank() {
  byte call;
  for (call : 1 .. CALLS) {
    buffers[_pid] = INPUT;
    ready[_pid] = call;
    done[_pid] >= call || released[_pid];
    if
    :: done[_pid] >= call -> assert(buffers[_pid] == SUM)
    :: else -> buffers[_pid] = POISON; break
    fi
  }
}

active proctype daemon() {
  byte call, peer, total;
  for (call : 1 .. CALLS) {
    those(is_ready) || failed;
    if :: failed -> break :: else fi;
    total = 0;
    for (peer : 0 .. W - 1) { total = total + buffers[peer] }
    for (peer : 0 .. W - 1) { buffers[peer] = (total == W * INPUT -> SUM : POISON) }
#ifndef NO_SECOND_LOOK
    if :: failed -> break :: else fi;
#endif
    for (peer : 0 .. W - 1) { done[peer]++ }
  }
}

/* Any process, at any time or never. */
active proctype fail() {
  byte peer;
  if
  :: skip
  :: true ->
#ifdef RELEASE_BEFORE_FLAG
     for (peer : 0 .. W - 1) { released[peer] = true }
     failed = true
#else
     failed = true;
     for (peer : 0 .. W - 1) { released[peer] = true }
#endif
  fi
}

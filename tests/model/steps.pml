/* The flags and the reuse of slots in staged calls, on the CPU and on GPUs.
 *
 * Each rank makes the same calls, of any shapes. In step s it sends into area s % DEPTH, waits until
 * every rank has published s steps, reads what was sent in step s - 1, and publishes. Two-shot also
 * writes a sum then, which is read in the next step: from the owner's slot, or with ANSWER_IN_PLACE
 * from the slot that held the share. A call's last step is not published.
 *
 * A slot holds the number of the step that wrote it, so a stale or early read is an assertion, and a
 * wait that cannot end is an invalid end state. Memory is sequentially consistent here: the release
 * and the acquire of the flag are what makes it so.
 */
#ifndef DEPTH
#define DEPTH 3
#endif
#define W 3
#define CALLS 3
#define SUM 100
#define slot(owner, step, number) ring[((owner) * DEPTH + (step) % DEPTH) * W + (number)]

byte ring[W * DEPTH * W];
byte published[W];
byte handshakes[W * 2]; /* two for each rank, used in turn */
byte tiles[CALLS];
bit is_two_shot[CALLS];

proctype rank(byte me) {
  byte call, s, last, peer;
  byte now = 2; /* the step, counted over all calls */
  for (call : 0 .. CALLS - 1) {
#ifdef ONE_HANDSHAKE
    handshakes[me * 2] = call + 1;
#else
    handshakes[me * 2 + call % 2] = call + 1;
#endif
    last = tiles[call] + is_two_shot[call];
    for (s : 0 .. last) {
#ifdef FLAG_BEFORE_DATA
      if :: s == 0 -> published[me] = now + 1 :: else fi;
#endif
      if
      :: s < tiles[call] ->
         d_step { for (peer : 0 .. W - 1) { if :: peer != me -> slot(me, now, peer) = now :: else fi } }
      :: else
      fi;
      if
      :: s >= 1 -> published[0] >= now && published[1] >= now && published[2] >= now
      :: else
      fi;
      d_step {
        for (peer : 0 .. W - 1) {
          if
          :: peer == me
          :: else ->
#ifdef ONE_HANDSHAKE
             assert(s != 1 || handshakes[peer * 2] == call + 1);
#else
             assert(s != 1 || handshakes[peer * 2 + call % 2] == call + 1);
#endif
             if
             :: s >= 1 && s <= tiles[call] ->
                assert(slot(peer, now - 1, me) == now - 1);
#ifdef ANSWER_IN_PLACE
                if :: is_two_shot[call] -> slot(peer, now - 1, me) = SUM + now :: else fi
#else
                if :: is_two_shot[call] -> slot(me, now, me) = SUM + now :: else fi
#endif
             :: else
             fi;
             if
             :: is_two_shot[call] && s >= 2 ->
#ifdef ANSWER_IN_PLACE
                assert(slot(me, now - 2, peer) == SUM + now - 1)
#else
                assert(slot(peer, now - 1, peer) == SUM + now - 1)
#endif
             :: else
             fi
          fi
        }
        peer = 0
      }
      if
      :: s < last -> now++; published[me] = now
      :: else
      fi
    }
  }
}

init {
  byte i;
  atomic {
    for (i : 0 .. CALLS - 1) {
      if :: tiles[i] = 1 :: tiles[i] = 3 fi;
      if :: is_two_shot[i] = 0 :: is_two_shot[i] = 1 fi
    }
    for (i : 0 .. W - 1) { run rank(i) }
  }
}

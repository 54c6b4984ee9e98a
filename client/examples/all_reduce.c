/* Sums a vector over the ranks, on the CPU. Start one process for each rank:
 *
 *   qreduce run -- sh -c 'qreduce-example-c 0 2 & qreduce-example-c 1 2; wait'
 */
#include <stdio.h>
#include <stdlib.h>

#include "qreduce.h"

enum { kCount = 1024 };

static int complain(qr_status status) {
  (void)fprintf(stderr, "%s: %s\n", qr_status_name(status), qr_last_error());
  return 1;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    (void)fprintf(stderr, "usage: %s RANK WORLD\n", argv[0]);
    return 2;
  }
  const int rank = (int)strtol(argv[1], NULL, 10);
  const int world = (int)strtol(argv[2], NULL, 10);

  const qr_comm_options options = {.struct_size = sizeof options, .backend = QR_BACKEND_CPU};
  qr_comm* comm = NULL;
  qr_status status = qr_comm_join("example", rank, world, &options, &comm);
  if (status != QR_OK) return complain(status);

  float values[kCount];
  for (int i = 0; i < kCount; ++i) values[i] = (float)(rank + 1);
  status = qr_all_reduce(comm, values, values, kCount, QR_F32, QR_SUM, QR_CODEC_EXACT, NULL);
  qr_comm_leave(comm);
  if (status != QR_OK) return complain(status);

  printf("rank %d: the sum is %g\n", rank, values[0]);
  return 0;
}

/* libfaketime 0.9.10 shifts a deadline on the monotonic clock even when told to leave that clock
   alone, and Python's time.sleep then fails with EINVAL. Preloaded before it, this keeps it real. */

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *end, struct timespec *left) {
    return syscall(SYS_clock_nanosleep, clock, flags, end, left) ? errno : 0;
}

// Three functions have new versions in Debian 12's libraries. A wheel calls the earlier ones, through the
// linker's --wrap, and so also loads on RHEL 9 and Amazon Linux 2023.
#include <cstdlib>

#if defined(__x86_64__)
#define TK_FIRST_GLIBC "GLIBC_2.2.5"
#else
#define TK_FIRST_GLIBC "GLIBC_2.17"
#endif

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

asm(".symver older_hypot, hypot@" TK_FIRST_GLIBC);
double older_hypot(double x, double y);
double __wrap_hypot(double x, double y) { return older_hypot(x, y); }

asm(".symver older_hypotf, hypotf@" TK_FIRST_GLIBC);
float older_hypotf(float x, float y);
float __wrap_hypotf(float x, float y) { return older_hypotf(x, y); }

#ifdef __GLIBCXX__
// std::condition_variable::wait. The earlier one differs only in that pthread_cancel cannot unwind it.
asm(".symver older_wait, _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE@GLIBCXX_3.4.11");
void older_wait(void* variable, void* lock);
void __wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(void* variable, void* lock) {
  older_wait(variable, lock);
}
#endif
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

// Working within the limits of the process.
#ifndef COMMON_LIMITS_H
#define COMMON_LIMITS_H

// Call it before any thread starts. Under a tight `ulimit -v`, it has threads reserve less.
void tool_respect_limits(void);

#endif

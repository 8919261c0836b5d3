// Some drivers compile one source at a time in a process, however many threads ask. Several small
// processes, each nngrad-opencl-compiler, then do it side by side.
//
// Such a process gets the numbers of the platform and the device, and a socket as its input. Its
// output is a file that all of them share, to take turns by. It answers each source with the
// program's binary, and ends at the first that it cannot build.
#ifndef OPENCL_COMPILERS_H
#define OPENCL_COMPILERS_H

#include "device.h"

// The binary from a process that api_begin_compiling started. Empty if there is none, or it failed.
gpu_blob opencl_compile_elsewhere(api_device *device, const char *text);

// ---- messages.c

// A message is its size, and then its bytes. A zero follows one that is received; none is empty.
bool opencl_send(int socket, const void *bytes, size_t size);
gpu_blob opencl_receive(int socket);

#endif

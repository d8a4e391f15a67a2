//go:build linux && cgo

package main

// With cgo, the C library makes Go's threads. By default glibc reserves 8 MiB of stack and a heap of 64 MiB for each,
// which would count against the limit on the address space of a process that runs a caller's Rego.

/*
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>

__attribute__((constructor)) static void keep_threads_small(void) {
#ifdef __GLIBC__
	pthread_attr_t attributes;
	mallopt(M_ARENA_MAX, 1);
	if (pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 512 << 10) == 0) {
		pthread_setattr_default_np(&attributes);
	}
#endif
}
*/
import "C"

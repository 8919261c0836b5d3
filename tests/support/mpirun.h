// Starting ranks on this machine alone.
#ifndef SUPPORT_MPIRUN_H
#define SUPPORT_MPIRUN_H

// More ranks than cores, as root in a container too, over shared memory. A hang ends with 124.
#define MPIRUN                                                                                     \
    "NN_THREADS=1 timeout 120 mpirun --allow-run-as-root --oversubscribe --bind-to none "          \
    "--mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl self,vader "                              \
    "--mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo "

#endif

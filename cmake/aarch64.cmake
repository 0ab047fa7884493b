# A toolchain for AArch64 Linux: Debian's cross compiler, and the Arm packages that ./dev arm unpacks.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

get_filename_component(TENSORKILN_SYSROOT ${CMAKE_CURRENT_LIST_DIR}/../build/arm-root ABSOLUTE)
set(CMAKE_FIND_ROOT_PATH ${TENSORKILN_SYSROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
foreach(kind EXE SHARED MODULE)
  set(folder ${TENSORKILN_SYSROOT}/usr/lib/aarch64-linux-gnu)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L${folder} -Wl,-rpath-link,${folder}:${TENSORKILN_SYSROOT}/lib/aarch64-linux-gnu")
endforeach()
file(GLOB Python_INCLUDE_DIR ${TENSORKILN_SYSROOT}/usr/include/python3.*)
# QEMU_CPU and QEMU_PAGESIZE choose the machine.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${TENSORKILN_SYSROOT})

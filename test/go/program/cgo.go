// With cgo, this has the system's linker make the program.
package main

// #include <unistd.h>
import "C"

import (
	"fmt"
	"io"
	"syscall"
)

// One socket, which Go writes and C reads.
type mixed int

func (fd mixed) Write(data []byte) (int, error) { return syscall.Write(int(fd), data) }

func (fd mixed) Read(data []byte) (int, error) {
	buffer := C.CBytes(data)
	count, err := C.read(C.int(fd), buffer, C.size_t(len(data)))
	if count < 0 {
		return 0, err
	}
	return copy(data, C.GoBytes(buffer, C.int(count))), nil
}

func init() {
	scenarios["c_and_go_share_a_socket"] = func() {
		file := must(warm(listen()).File())
		load(io.ReadWriter(mixed(file.Fd())))
		fmt.Println(file.Close())
	}
}

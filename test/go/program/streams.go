package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

func init() {
	scenarios["many_goroutines"] = manyGoroutines
	scenarios["splice_and_sendfile"] = spliceAndSendfile
	scenarios["deadlines_and_ends"] = deadlinesAndEnds
	scenarios["large_results"] = largeResults
	scenarios["multipath_listener"] = multipathListener
}

// Each yield may move a goroutine to another thread, and large writes wait for an edge.
func manyGoroutines() {
	runtime.GOMAXPROCS(8)
	listener := listen()
	var all sync.WaitGroup
	for index := 0; index < 12; index++ {
		connection := warm(listener)
		size := 1 + index*index*7000
		all.Add(2)
		go func() {
			defer all.Done()
			for round := 0; round < 10; round++ {
				must(connection.Write(noise[round:][:size]))
				runtime.Gosched()
			}
		}()
		go func() {
			defer all.Done()
			data := make([]byte, 10*size)
			must(io.ReadFull(connection, data))
			check(connection.Close())
			for round := 0; round < 10; round++ {
				if string(data[round*size:][:size]) != string(noise[round:][:size]) {
					panic("wrong bytes")
				}
			}
			payload.Add(int64(2 * len(data)))
			runtime.GC()
		}()
	}
	all.Wait()
}

func spliceAndSendfile() {
	listener := listen()
	client, front := connect(listener)
	back := warm(listener)
	pump := func(sink, source *net.TCPConn) {
		must(io.Copy(sink, source))
		check(sink.CloseWrite())
	}
	go pump(back, front)
	go pump(front, back)
	ping(client, 300, 10)
	load(client)

	file := must(os.CreateTemp("", "sent"))
	check(os.Remove(file.Name()))
	must(file.Write(noise))
	hash := sha256.New()
	for round := 0; round < 10; round++ {
		sent := make(chan int64)
		must(file.Seek(0, io.SeekStart))
		go func() { sent <- must(io.Copy(client, file)) }()
		must(io.CopyN(hash, client, int64(len(noise))))
		payload.Add(4 * <-sent)
	}
	check(client.CloseWrite())
	fmt.Printf("%x %q\n", hash.Sum(nil), must(io.ReadAll(client)))
}

func deadlinesAndEnds() {
	connection := warm(listen())
	load(connection)
	check(connection.SetReadDeadline(time.Now().Add(20 * time.Millisecond)))
	_, err := connection.Read(make([]byte, 1))
	fmt.Println("deadline", errors.Is(err, os.ErrDeadlineExceeded))
	check(connection.SetReadDeadline(time.Time{}))

	check(must(connection.SyscallConn()).Control(func(fd uintptr) {
		_, _, errno := syscall.Syscall(syscall.SYS_WRITE, fd, 4096, 100)
		fmt.Println("a bad buffer:", errno)
	}))
	load(connection)

	time.AfterFunc(20*time.Millisecond, func() { connection.Close() })
	_, err = connection.Read(make([]byte, 1))
	fmt.Println("closed while read", errors.Is(err, net.ErrClosed))

	near, far := connect(listen())
	go ping(near, 300, 10)
	must(io.CopyN(far, struct{ io.Reader }{far}, 3000))
	check(far.CloseWrite())
	_, err = far.Write([]byte{1})
	fmt.Println("written after the end", errors.Is(err, syscall.EPIPE))
}

func largeResults() {
	load(warm(listen()))
	memory := must(os.Open("/proc/self/mem"))
	fmt.Println(memory.Seek(-1<<40-4096, io.SeekStart))
}

// As net.Listen makes it from Go 1.24 on. A client that asks for MPTCP too stays in the kernel.
func multipathListener() {
	const multipath = 262
	open := func() int {
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, multipath)
		if err != nil {
			return must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
		}
		return fd
	}
	address := &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: 8080}
	server, client := open(), open()
	check(syscall.Bind(server, address))
	check(syscall.Listen(server, 8))
	listener := must(net.FileListener(os.NewFile(uintptr(server), "")))
	load(warm(listener))

	check(syscall.Connect(client, address))
	go echo(must(listener.Accept()))
	ping(must(net.FileConn(os.NewFile(uintptr(client), ""))), 300, 100)
}

package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"
)

func init() {
	scenarios["signals_during_calls"] = signalsDuringCalls
	scenarios["profiles_keep_their_stacks"] = profile
	scenarios["quits_in_a_call"] = quitInCall
}

var nowhere *int

func recoversFromFault() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	return *nowhere == 0
}

// Its calls block in the library, not in Go's poller.
func blocking() *os.File {
	file := must(warm(listen()).File())
	file.Fd()
	return file
}

func signalsDuringCalls() {
	runtime.GOMAXPROCS(4)
	var done atomic.Bool
	go func() {
		// Only a signal can pre-empt this.
		for !done.Load() {
		}
	}()
	const realTime = syscall.Signal(40)
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGUSR1, realTime)
	finished := make(chan bool)
	for _, connection := range []io.ReadWriter{warm(listen()), blocking()} {
		go func(connection io.ReadWriter) {
			for load(connection); !done.Load(); {
				ping(connection, 10, 100)
			}
			finished <- true
		}(connection)
	}
	for round := 0; round < 20; round++ {
		for _, number := range []syscall.Signal{syscall.SIGUSR1, realTime} {
			check(syscall.Kill(os.Getpid(), number))
			fmt.Println(<-caught, recoversFromFault())
		}
		runtime.GC()
	}
	done.Store(true)
	<-finished
	<-finished
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func profile() {
	connection := blocking()
	load(connection)
	fd, buffer := int(connection.Fd()), make([]byte, 30000)
	must(connection.Write(buffer))
	var packed bytes.Buffer
	check(pprof.StartCPUProfile(&packed))
	for start := processorTime(); processorTime()-start < 150*time.Millisecond; {
		for round := 0; round < 10000; round++ {
			_, _, err := syscall.Recvfrom(fd, buffer, syscall.MSG_PEEK)
			check(err)
		}
	}
	pprof.StopCPUProfile()
	names := must(io.ReadAll(must(gzip.NewReader(&packed))))
	fmt.Println(bytes.Contains(names, []byte("syscall.Syscall6")) ||
		bytes.Contains(names, []byte("linux.Syscall6")))
}

func quitInCall() {
	connection := blocking()
	load(connection)
	thread := make(chan int)
	go func() {
		runtime.LockOSThread()
		thread <- syscall.Gettid()
		connection.Read(make([]byte, 1))
	}()
	target := <-thread
	time.Sleep(50 * time.Millisecond)
	check(syscall.Tgkill(os.Getpid(), target, syscall.SIGQUIT))
	time.Sleep(time.Minute)
}

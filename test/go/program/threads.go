package main

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

func init() {
	scenarios["threads_end"] = threadsEnd
	scenarios["all_threads_change_user"] = changeUser
	scenarios["all_threads_make_a_call"] = allThreadsCall
	scenarios["threads_start_under_a_filter"] = underFilter
}

// Each ends with its goroutine.
func onOwnThreads(count int, work func()) {
	var started, ended sync.WaitGroup
	started.Add(count)
	ended.Add(count)
	for index := 0; index < count; index++ {
		go func() {
			runtime.LockOSThread()
			started.Done()
			started.Wait()
			work()
			ended.Done()
		}()
	}
	ended.Wait()
}

func threadsEnd() {
	connection := warm(listen())
	before := strings.Count(readText("/proc/self/maps"), "\n")
	for round := 0; round < 1000; round++ {
		onOwnThreads(1, func() { ping(connection, 1, 100) })
	}
	load(connection)
	for threadCount() > 30+runtime.NumCPU() {
		time.Sleep(time.Millisecond)
	}
	fmt.Println("stacks are freed", strings.Count(readText("/proc/self/maps"), "\n") < before+500)
}

// A thread that has just ended has none.
func valuesOfThreads(field string) map[string]bool {
	values := map[string]bool{}
	for _, path := range must(filepath.Glob("/proc/self/task/*/status")) {
		if value := statusField(path, field); value != "" {
			values[value] = true
		}
	}
	return values
}

func changeUser() {
	connection := warm(listen())
	finished := make(chan bool)
	go func() {
		load(connection)
		finished <- true
	}()
	check(syscall.Setgroups([]int{7}))
	check(syscall.Setgid(65534))
	check(syscall.Setuid(65534))
	<-finished
	fmt.Println(valuesOfThreads("Uid"), valuesOfThreads("Gid"), valuesOfThreads("Groups"))
	load(connection)
	load(warm(listen()))
}

const setNoNewPrivileges = 38

func allThreadsCall() {
	connection := warm(listen())
	_, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, setNoNewPrivileges, 1, 0)
	if errno != 0 {
		fmt.Println("with cgo:", errno)
	} else {
		fmt.Println(valuesOfThreads("NoNewPrivs"))
	}
	load(connection)
}

// It kills for calls that libc makes to start a thread, and Go does not.
func underFilter() {
	const (
		loadNumber, jumpIfEqual, give        = 0x20, 0x15, 0x06
		allow, kill                          = 0x7fff0000, 0x80000000
		seccomp, setFilter, everyThread      = 317, 1, 1
		clone3, rseq, setRobustList, protect = 435, 334, 273, 10
	)
	connection := warm(listen())
	load(connection)
	must(connection.Write([]byte("before")))
	rules := []syscall.SockFilter{{Code: loadNumber}}
	for _, number := range []uint32{clone3, rseq, setRobustList, protect} {
		rules = append(rules, syscall.SockFilter{Code: jumpIfEqual, Jf: 1, K: number},
			syscall.SockFilter{Code: give, K: kill})
	}
	rules = append(rules, syscall.SockFilter{Code: give, K: allow})
	filter := syscall.SockFprog{Len: uint16(len(rules)), Filter: &rules[0]}
	// Some threads are on their way when the filter comes.
	var filtered atomic.Bool
	for count := 0; count < 4; count++ {
		go func() {
			for !filtered.Load() {
				onOwnThreads(4, func() {})
			}
		}()
	}
	onOwnThreads(8, func() {})
	runtime.LockOSThread()
	syscall.RawSyscall(syscall.SYS_PRCTL, setNoNewPrivileges, 1, 0)
	_, _, errno := syscall.RawSyscall(seccomp, setFilter, everyThread, uintptr(unsafe.Pointer(&filter)))
	filtered.Store(true)
	fmt.Println("filtered", errno == 0)
	answer := make([]byte, 6)
	fmt.Printf("%s\n", answer[:must(connection.Read(answer))])
	var one sync.Mutex
	onOwnThreads(20, func() {
		one.Lock()
		defer one.Unlock()
		ping(connection, 5, 10)
		runtime.GC()
		fmt.Println(recoversFromFault())
	})
}

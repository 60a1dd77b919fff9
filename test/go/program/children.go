package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

func init() {
	scenarios["children_get_sockets"] = func() { handOn(nil) }
	scenarios["forked_children_get_sockets"] = func() {
		handOn(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER})
	}
	scenarios["children_disturb_no_other_socket"] = disturbNothing
	scenarios["starts_itself"] = startItself
	scenarios["becomes_itself"] = func() {
		load(warm(listen()))
		check(syscall.Exec(os.Args[0], []string{"renamed", "describe"}, os.Environ()))
	}
	scenarios["describe"] = describe
	scenarios["echo_and_leave"] = echoAndLeave
}

func handOn(attributes *syscall.SysProcAttr) {
	listener := listen()
	other, given := warm(listener), warm(listener)
	load(given)
	// Its echo is still unread when the child starts.
	must(given.Write([]byte("first ")))
	file := must(given.File())
	child := exec.Command("sh", "-c", "printf second >&3; head -c 12 <&3")
	child.ExtraFiles, child.SysProcAttr = []*os.File{file}, attributes
	fmt.Printf("%s\n", must(child.Output()))
	ping(given, 10, 100)

	// This one is inherited without being named.
	inherited := warm(listener)
	fd := must(syscall.Dup(int(must(inherited.File()).Fd())))
	child = exec.Command("bash", "-c", fmt.Sprintf("printf third >&%d; head -c 5 <&%[1]d", fd))
	child.SysProcAttr = attributes
	fmt.Printf("%s\n", must(child.Output()))
	load(other)
}

// The child's descriptors get numbers that are sockets in the parent.
func disturbNothing() {
	null := must(os.Open(os.DevNull))
	var holes []*os.File
	for len(holes) < 8 {
		holes = append(holes, must(os.Open(os.DevNull)))
	}
	listener := listen()
	var connections []net.Conn
	for len(connections) < 6 {
		connections = append(connections, warm(listener))
	}
	for _, hole := range holes {
		check(hole.Close())
	}
	for _, path := range []string{"/bin/true", "/no/such/program"} {
		for count := 0; count < 24; count++ {
			child := exec.Command(path)
			for len(child.ExtraFiles) < count {
				child.ExtraFiles = append(child.ExtraFiles, null)
			}
			fmt.Println(child.Run())
		}
	}
	for _, connection := range append(connections, warm(listener)) {
		load(connection)
	}
	fmt.Println("the guest is in a child:",
		strings.Contains(string(must(exec.Command("cat", "/proc/self/maps").Output())), "-go.so"))
}

func describe() {
	fmt.Printf("%q %q %q %q\n", os.Args, must(os.Executable()), readText("/proc/self/comm"),
		readText("/proc/self/cmdline"))
	_, err := syscall.Wait4(-1, nil, syscall.WALL|syscall.WNOHANG, nil)
	fmt.Println("no child", errors.Is(err, syscall.ECHILD))
	fmt.Println("traced by", statusField("/proc/self/status", "TracerPid"))
	fmt.Println(strings.Contains(os.Getenv("LD_PRELOAD"), "-go.so"))
	load(warm(listen()))
}

func echoAndLeave() {
	connection := must(net.Dial("tcp", os.Args[2]))
	must(io.CopyN(connection, struct{ io.Reader }{connection}, 3000+200*20000))
	must(connection.Write(noise[:30000]))
	os.Exit(7)
}

func startItself() {
	describe()
	for _, path := range []string{must(os.Executable()), "/proc/self/exe"} {
		fmt.Printf("%s", must(exec.Command(path, "describe").CombinedOutput()))
	}
	listener := listen()
	child := exec.Command(must(os.Executable()), "echo_and_leave", listener.Addr().String())
	check(child.Start())
	connection := must(listener.Accept())
	ping(connection, 300, 10)
	load(connection)
	fmt.Println(child.Wait())
	fmt.Println("its last words", string(must(io.ReadAll(connection))) == string(noise[:30000]))
}

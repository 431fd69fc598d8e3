// Go's JSON and maps, or its regular expressions and sorting, with the collector that they need.
package main

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"
	"regexp"
	"sort"
	"strings"
	"time"
)

func main() {
	words := make([]string, 6000)
	for i := range words {
		words[i] = fmt.Sprintf("%x", uint32(i)*2654435761)
	}
	started, sum := time.Now(), fnv.New64()
	if len(os.Args) > 1 {
		found := regexp.MustCompile(`[a-f]+\d{2,}`).FindAllString(strings.Join(words, " "), -1)
		sort.Strings(found)
		fmt.Fprint(sum, found)
	} else {
		before, after := map[string][]int{}, map[string]any{}
		for i, word := range words {
			before[word] = []int{i, len(word)}
		}
		text, err := json.Marshal(before)
		if err != nil || json.Unmarshal(text, &after) != nil {
			panic("JSON did not survive")
		}
		fmt.Fprint(sum, len(after), string(text))
	}
	fmt.Fprintf(os.Stderr, "ns=%d\n", time.Since(started))
	fmt.Printf("%016x\n", sum.Sum64())
}

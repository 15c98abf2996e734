import { useLayoutEffect, useRef } from "preact/hooks";

const NEAR_END_PX = 48;

/**
 * A ref for an element that scrolls to the end as its content grows, unless the reader has scrolled up.
 * Each new `subject`, such as a request that has just been sent, brings the end into view again.
 */
export function useAutoScroll(...subjects: unknown[]) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const scroller = ref.current as HTMLDivElement;
    let isPinned = true;
    let lastTop = 0;
    const onScroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = scroller;
      isPinned = scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (isPinned && scrollTop >= lastTop);
      lastTop = scrollTop;
    };
    // An observer reports each element once at its start, which is the first scroll.
    const observer = new ResizeObserver(() => isPinned && scroller.scrollTo({ top: scroller.scrollHeight }));
    scroller.addEventListener("scroll", onScroll);
    for (const element of [scroller, scroller.children[0]]) observer.observe(element);
    return () => {
      scroller.removeEventListener("scroll", onScroll);
      observer.disconnect();
    };
  }, subjects);
  return ref;
}

// Which key presses and clicks count in a review. Only those that can be a response to what is on the screen do.

// No one reads and reacts sooner. Anything earlier is a bounce, or was meant for the turn before.
const REACTION_MILLISECONDS = 250;
// A key this soon after one that did not count is the next letter of a word, and no command.
const TYPING_MILLISECONDS = 600;
const KEYS = /^[0-9yndusam/]$/;

/** `onReady` is called when a turn that has been shown begins to take input. */
export function inputGate(onReady) {
  let readyAt = Infinity;
  let lastStrayAt = -Infinity;
  let timer;

  const isTyping = (event) => event.timeStamp - lastStrayAt < TYPING_MILLISECONDS;

  return {
    isTyping,

    /** Nothing counts from now until `open`. */
    close() {
      clearTimeout(timer);
      readyAt = Infinity;
    },

    /** `isNews` says whether the screen now has something that must first be read. */
    open(isNews) {
      const delay = isNews ? REACTION_MILLISECONDS : 0;
      readyAt = performance.now() + delay;
      clearTimeout(timer);
      timer = setTimeout(onReady, delay);
    },

    /** Take note of a key that did nothing. */
    stray(event) {
      lastStrayAt = event.timeStamp;
    },

    allows(event) {
      const isByKeyboard = event.type === "keydown" || event.detail === 0;
      const isDoubleClick = event.type === "click" && event.detail > 1;
      const isPartOfWord = isByKeyboard && isTyping(event);
      const counts = event.timeStamp >= readyAt && !event.repeat && !isDoubleClick && !isPartOfWord;
      if (!counts && isByKeyboard) lastStrayAt = event.timeStamp;
      return counts;
    },
  };
}

/** Return the letter, digit or slash that a key press stands for, or null. */
export function commandKey(event) {
  if (event.key === "?") return "d";
  const key = event.key.toLowerCase();
  if (KEYS.test(key)) return key;
  if (/^[a-z]$/.test(key)) return null;
  // On a layout that has another script on its keys, or digits only with Shift, the key's place counts.
  if (event.code.startsWith("Numpad") || (event.shiftKey && /^[ -~]$/.test(key))) return null;
  const byPlace = event.code.replace(/^(Key|Digit)/, "").replace(/^Slash$/, "/").toLowerCase();
  return KEYS.test(byPlace) ? byPlace : null;
}

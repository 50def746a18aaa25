/** A value that has been written as JSON already. Whoever stores or sends it takes the text, and does not write it again. */
export class JsonText {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  toJSON(): unknown {
    return JSON.parse(this.text);
  }
}
